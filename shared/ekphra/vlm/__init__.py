"""Larger vision-language models, from the hub or behind an endpoint."""
