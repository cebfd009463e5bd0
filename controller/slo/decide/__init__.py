"""Pure functions that decide what an SLO should be, whose it is, and when to check it."""
