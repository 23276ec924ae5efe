"""Text normalisation: from words as they are written to words as they are said."""
