"""What every request passes through: middleware, authentication, limits and errors."""
