"""What `wispgate demo` shows: a tour in the terminal (`tour.py`), then a web app (`task_manager.py`).

Both are ordinary clients of a real gateway, which `gateway.py` starts.
"""
