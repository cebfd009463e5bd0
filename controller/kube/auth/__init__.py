"""Finding the API server, and authenticating to it."""
