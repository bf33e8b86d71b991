"""Finds copies among images, however they were resized, cropped, mirrored or recoloured."""
