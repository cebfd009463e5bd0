"""`kubestage status`."""
