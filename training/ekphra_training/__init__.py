"""Data sets, the feature cache, objectives, the training loop and evaluation."""
