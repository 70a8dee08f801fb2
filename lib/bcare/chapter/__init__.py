"""What a notebook calls to show a result."""
