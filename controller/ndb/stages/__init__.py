"""The stages, which only act. `definition.py` has their order; the decisions are in the package above."""
