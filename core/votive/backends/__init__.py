"""Backends: where samples come from."""
