"""How NDB nodes start, stop and fail, with no sockets or threads."""
