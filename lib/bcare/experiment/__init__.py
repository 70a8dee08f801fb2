"""Load a recorded table, or compute its missing rows."""
