"""Answer each request to a model once."""
