"""What each network learns from, and how its progress is scored on dev data."""
