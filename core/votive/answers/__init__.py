"""Answer types define how to ask for an answer, how to read it, and which answers are equal."""
