"""Turns the evidence of a vote into a confidence."""
