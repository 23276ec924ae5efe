"""Transcribing a recording, and aligning it with a known text."""
