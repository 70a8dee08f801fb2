"""The `bcare` command: `cli` parses, and a function in `tool` or `book` calls and prints."""
