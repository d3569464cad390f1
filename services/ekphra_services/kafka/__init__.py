"""Streaming over Kafka."""
