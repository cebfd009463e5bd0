"""Writes, waits and reports that several stages share."""
