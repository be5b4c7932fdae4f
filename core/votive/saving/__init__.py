"""Keep a Voter's whole setup in one JSON file."""
