"""What the author of a backend or a framework integration needs, besides `votive` itself."""

from votive.support.checks import check_count, require_extra

__all__ = ["check_count", "require_extra"]
