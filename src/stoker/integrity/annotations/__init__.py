"""Detection and segmentation sets: YOLO, COCO, Pascal VOC, and folders of masks."""
