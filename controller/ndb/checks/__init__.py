"""What makes a spec invalid, whatever state the cluster is in."""
