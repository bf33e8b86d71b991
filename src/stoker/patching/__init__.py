"""Stand-ins for library functions during a fetch, and the lazy images that they give."""
