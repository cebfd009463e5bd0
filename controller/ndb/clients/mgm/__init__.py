"""Talking to a management server."""
