"""Building a model's vocabulary."""
