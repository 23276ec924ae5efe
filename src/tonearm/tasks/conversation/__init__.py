"""Conversations, typed or aloud."""
