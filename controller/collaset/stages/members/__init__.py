"""The stages that settle which pods, claims and IDs are the set's."""
