"""Data sets, and their cached features."""
