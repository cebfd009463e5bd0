"""From templates and decorations to revisions and pods."""
