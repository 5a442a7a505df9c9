"""What a browser loads from the gateway: the console, the approval page and the client."""
