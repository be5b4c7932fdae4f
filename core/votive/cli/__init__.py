"""The `votive` command."""

from votive.cli.app import main

__all__ = ["main"]
