"""Anthropic's Messages API. Start at client_request.py or provider_request.py."""
