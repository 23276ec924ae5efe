"""`tonearm serve`: routes, over the services and state that they share."""
