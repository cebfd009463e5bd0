"""Simulated nodes: a kubelet for all of them, and a provisioner of volumes."""
