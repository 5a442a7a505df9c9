"""What every request passes through. Start at `middleware.py`.

A request waits for its turn or is refused (`admission`), is authenticated (`auth`), and only then has its
body read (`bodies`). Its handler gets a `RequestContext`, which leads to the gateway's `Services`.
"""
