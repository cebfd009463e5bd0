"""Talking to a cluster: requests, errors, credentials, events, leases and reaching pods."""
