"""Vote on mathematical expressions by their value."""
