"""Label the rows of a table, and prepare a sheet for a person to review."""
