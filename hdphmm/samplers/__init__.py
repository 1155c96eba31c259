"""The samplers, their moves, and message passing."""
