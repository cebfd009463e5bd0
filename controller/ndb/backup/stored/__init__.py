"""The stored format of a backup, and the bucket or claim that holds it."""
