"""A folder for each model family, and the few parts that several share."""
