"""Requests, results, errors and options: what crosses every boundary."""
