"""Archiving the SQL servers' binary logs as one log, and replaying it onto a backup."""
