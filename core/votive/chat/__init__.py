"""Code that the components of every framework share. `votive.adapters` exports it."""
