"""Qwen3-TTS: a talker, a code predictor and a codec, at 12.5 frames a second."""
