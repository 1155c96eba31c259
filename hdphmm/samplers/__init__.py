"""The samplers and their moves, message passing, warm-up and the chain runner."""
