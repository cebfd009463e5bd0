"""Talking to a MySQL server."""
