"""Finding captioned images by a description."""
