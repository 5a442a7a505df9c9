"""Routes for a user's own tokens, memory and connections."""
