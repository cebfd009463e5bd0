"""The reconcile loop, without threads: from a watch event to a key, and from a key to one sync."""
