"""Code that the components of every framework share."""
