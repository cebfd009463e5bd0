"""Programs that run inside a cluster's pods, and not in the operator."""
