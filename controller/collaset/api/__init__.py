"""The fields, names and labels of Kuperator's resources, and of the pods that they manage."""
