"""Words: tokenizing, tagging and wording."""
