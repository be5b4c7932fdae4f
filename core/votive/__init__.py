"""Ask language models more than once; get one answer, and how far to trust it."""
