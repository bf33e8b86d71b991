"""The private names of torch, torchvision, Pillow and Numba."""
