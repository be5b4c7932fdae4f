"""Compare strategies on a recording, and recommend one."""
