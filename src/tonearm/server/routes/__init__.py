"""A file for each group of routes. None imports another."""
