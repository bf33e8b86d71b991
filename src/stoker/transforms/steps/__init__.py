"""torchvision's transforms as steps of a fused program, each with torchvision's own draws."""
