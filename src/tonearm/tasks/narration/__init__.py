"""Narrating a whole book: checked piece by piece, and resumed from wherever it stopped."""
