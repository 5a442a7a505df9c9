"""What a conversation holds: its true history, its taint labels, and the filter on a tainted run's output.

Start at `history.py` and `taint.py`.
"""
