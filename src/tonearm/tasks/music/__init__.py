"""Composing and editing songs."""
