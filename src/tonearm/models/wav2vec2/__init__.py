"""wav2vec2: letter probabilities for each 20 ms, and the path that a known text takes in them."""
