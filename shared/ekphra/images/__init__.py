"""Finding and decoding images, within limits."""
