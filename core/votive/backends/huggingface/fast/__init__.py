"""Optimisations that rely on private parts of torch or transformers.

Only `runner` imports this package, and it does not when VOTIVE_HF_FAST=0 is set. So the switch
also helps if a new release of either library makes these imports fail.
"""
