"""Store every sample that was paid for, so that it can be used again.

Users import these names from `votive.analysis`.
"""

from votive.recording.contents import Example
from votive.recording.recorder import recorded
from votive.recording.recording import Recording

__all__ = ["Example", "Recording", "recorded"]
