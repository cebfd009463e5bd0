"""What the caches say about one set: its pods, claims, IDs and decorations."""
