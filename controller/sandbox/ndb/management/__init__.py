"""The server's side of the management protocol."""
