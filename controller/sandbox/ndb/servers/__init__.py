"""The sockets of the simulated servers, and the real MySQL behind the SQL pods."""
