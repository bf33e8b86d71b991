"""Checks of images and volumes, and of the masks, boxes and points that lie over them."""
