"""Data sets, the feature cache, objectives, the training loop, Ray Train and evaluation."""
