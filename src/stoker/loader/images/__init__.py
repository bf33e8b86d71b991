"""Images: decoding, fused transforms, and shortcuts inside the user's own code."""
