"""Builds revisions and pods from templates and decorations."""
