"""Decisions about claims: their names, which ones a pod mounts, and whether one may be deleted."""
