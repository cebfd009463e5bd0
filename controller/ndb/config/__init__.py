"""Reading users' NDB parameters and MySQL option files."""
