"""Finding checkpoints and reading their tensors."""
