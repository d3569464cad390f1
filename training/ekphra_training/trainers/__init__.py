"""Each kind of recipe, run phase by phase."""
