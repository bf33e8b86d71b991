"""Reads a table of labels, and joins it to the images in a folder."""
