"""The curves of `Calibration.default()`, as `python -m benchmarks.default_curve` fits them."""

from __future__ import annotations

from votive.confidence.curve import Curve

OPEN = Curve(intercept=-0.33, slope=4.25, per_log_sample=-0.08)
CHOICE = Curve(intercept=0.08, slope=1.66, per_log_sample=-0.205)

HIGHEST = 0.99
"""The curves go higher, but no vote is that safe on questions that nobody has checked."""
