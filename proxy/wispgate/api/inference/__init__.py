"""The routes that call a model."""
