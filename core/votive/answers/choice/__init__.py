"""Vote on a fixed set of options."""
