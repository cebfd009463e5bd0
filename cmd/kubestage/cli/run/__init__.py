"""`kubestage run`."""
