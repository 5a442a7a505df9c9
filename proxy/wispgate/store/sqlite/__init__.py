"""The SQLite backend: one file, which the processes of one machine may share. Start at `store.py`."""
