"""Optimisations that rest on private parts of torch or transformers."""
