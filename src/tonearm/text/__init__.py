"""Reading, cleaning, splitting and tokenising text."""
