"""Ways to run a model: on this machine, over several processes, or behind an endpoint."""
