"""Named operations on images, and the kernels that carry them out."""
