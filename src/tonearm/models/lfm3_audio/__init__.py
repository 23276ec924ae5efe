"""LFM3-Audio: one hybrid backbone that reads text and audio, and writes text and frames."""
