"""B-CARE's study of stance."""
