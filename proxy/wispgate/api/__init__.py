"""The HTTP API. `routes.py` lists every route, and `http/` is what each request passes through."""
