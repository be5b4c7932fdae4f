"""Plumbing that knows nothing of votes: argument checks, files, images and threads."""
