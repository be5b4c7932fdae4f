"""Store Voters and paid-for samples, and rebuild them."""
