"""What the server holds between requests: models, jobs, books and limits."""
