"""Judging whether a take says its text, for books and for whole speech."""
