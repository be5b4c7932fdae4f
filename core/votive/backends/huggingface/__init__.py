"""Local models, through transformers. `backend`, `classifier` and `settings` load no torch."""
