"""Vote on free text by its meaning."""
