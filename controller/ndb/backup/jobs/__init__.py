"""How the operator builds a Job, and learns its progress and its result."""
