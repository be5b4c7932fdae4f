"""Statistics and tables that do not depend on how a vote was run."""
