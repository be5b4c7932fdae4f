"""Answer types: how to ask for an answer, read it, and tell equal ones."""
