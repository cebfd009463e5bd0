"""Talking to Datadog's SLO API."""
