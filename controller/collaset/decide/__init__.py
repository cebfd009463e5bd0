"""Pure functions that decide which pods and claims to create, update and delete."""
