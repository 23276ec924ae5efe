"""The networks that every family is assembled from."""
