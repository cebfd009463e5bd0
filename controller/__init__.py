"""The runtime, the three controllers that run on it, and the means to test them."""
