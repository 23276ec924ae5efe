"""What a user asks for, whichever model serves it."""
