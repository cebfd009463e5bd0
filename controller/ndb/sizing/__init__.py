"""How much memory and disk each node needs."""
