"""Optimisations that rely on private parts of torch or transformers.

Only `runner` and the entailment classifier import this package, and not under VOTIVE_HF_FAST=0. So
the switch also helps if a new release of either library makes these imports fail.
"""
