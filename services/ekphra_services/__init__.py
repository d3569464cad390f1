"""The ways to reach Ekphra from outside Python."""
