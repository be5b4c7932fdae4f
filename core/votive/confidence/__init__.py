"""From votes to a confidence."""
