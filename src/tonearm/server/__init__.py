"""`tonearm serve`: a file for each protocol, over the models and jobs that they share."""
