"""Kuperator's resources: their fields, names and labels, also those on pods."""
