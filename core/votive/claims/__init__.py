"""Check each claim of a reply against the passages and the other samples."""

from votive.claims.claim_check import ClaimCheck

__all__ = ["ClaimCheck"]
