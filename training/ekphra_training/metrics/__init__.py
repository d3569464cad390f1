"""Scores for captions and boxes."""
