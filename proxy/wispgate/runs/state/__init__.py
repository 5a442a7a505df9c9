"""A run's events, and the state that is folded from them. No I/O."""
