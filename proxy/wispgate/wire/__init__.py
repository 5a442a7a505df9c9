"""Translates between API formats and the gateway's own values, with no I/O.

A client's request is read by a `ClientApi` (client_api.py), rewritten for its model in translation.py, and
sent through a `ProviderApi` (provider_api.py), which also reads the response. Start with those three files.

Chat's format is the *common* one: every other API translates to and from it, and none imports another.
Each API's package names its files by direction: client_request, provider_request, provider_response and
client_response.
"""
