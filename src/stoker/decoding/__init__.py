"""Image files on their way to pixels, through the cache and the kernels."""
