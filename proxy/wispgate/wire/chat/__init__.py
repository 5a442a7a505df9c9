"""OpenAI's Chat Completions API, whose format is the common one. Start at client_request.py."""
