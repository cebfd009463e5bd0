"""`kubestage plan`."""
