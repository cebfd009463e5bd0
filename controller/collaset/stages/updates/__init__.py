"""The stages that bring pods to another version, with their dry runs."""
