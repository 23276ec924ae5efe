"""Which models there are, and finding the one that a name or a path means."""
