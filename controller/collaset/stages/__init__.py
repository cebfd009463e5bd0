"""The stages. `definition.py` has their order, and `decide/` has their decisions."""
