"""Decisions about one pod: its drain, its update in place, and why it does not serve."""
