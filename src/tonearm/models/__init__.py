"""The catalog, and a folder for each model family."""
