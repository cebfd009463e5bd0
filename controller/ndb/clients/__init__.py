"""The ports to a cluster's own servers."""
