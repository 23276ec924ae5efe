"""Voice activity detection: finding where someone speaks."""
