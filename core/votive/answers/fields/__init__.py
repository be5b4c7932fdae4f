"""Compare objects and tool arguments field by field, so that free text does not split a vote."""
