"""Pure functions that decide what to do: the next plan, which pods restart, and what may be destroyed."""
