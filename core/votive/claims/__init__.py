"""Check each claim of a reply against all that the model was given."""
