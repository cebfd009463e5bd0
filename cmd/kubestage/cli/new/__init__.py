"""`kubestage new`: the command, and the templates of the project that it writes."""
