"""The programs in NDB's pods, as the simulated kubelet runs them."""
