"""What an agent remembers of each user. Start at `memory.py`; `backend.py` is the storage interface."""
