"""What runs a model. `bcare.models` chooses among these, and `bcare.calls` asks them."""
