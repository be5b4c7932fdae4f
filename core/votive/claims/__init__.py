"""Check each claim of a reply against the passages and the other samples."""
