"""What the set's status says, and what deploy tools are told."""
