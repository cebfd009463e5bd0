"""The CollaSet's stages. They act; what to do is decided in the modules above. `definition.py` lists them."""
