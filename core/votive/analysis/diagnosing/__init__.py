"""Explain why voting pays on a recording, or why it does not."""
