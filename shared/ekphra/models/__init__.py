"""Model folders: their configs, vocabularies, migrations and downloads."""
