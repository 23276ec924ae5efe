"""Decoding, encoding and playing audio."""
