"""Translates LiteLLM's and Forge's config files into wispgate.yaml's shape, before validation.

Nodes keep their locations, so errors name the keys that the user wrote.
"""
