"""The fake API server."""
