"""Compute statistics and format tables, independently of how a vote was run."""
