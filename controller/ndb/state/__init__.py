"""What the caches and the management servers say about a cluster."""
