"""OpenAI's Whisper: speech to text, 30 seconds at a time."""
