"""From a user's predictions to a ranking."""
