"""The torch modules. Only export, training and the torch runtime import them: torch takes seconds to load."""
