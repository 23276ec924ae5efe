"""GGUF files, read as the checkpoints that they were made from. Nothing here imports torch."""
