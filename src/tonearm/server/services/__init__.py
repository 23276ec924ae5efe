"""The work that several routes share."""
