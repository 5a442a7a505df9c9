"""What a conversation holds: its history, and its taint labels."""
