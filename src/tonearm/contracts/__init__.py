"""What a task asks of a model, and what a family provides. Nothing here imports torch."""
