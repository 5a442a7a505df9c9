"""Estimates how many tokens a text takes, without the model's tokenizer."""

BYTES_PER_TOKEN = 3
"""About right for CJK text and code. English takes fewer tokens than this estimates."""


def estimate_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)
