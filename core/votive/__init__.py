"""Ask language models more than once; get one answer, and how far to trust it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from votive.answers.base import AnswerType
from votive.backends.base import Backend, Batch, Draw, Price, Request
from votive.backends.spec import FunctionBackend
from votive.errors import (
    BackendError,
    BatchError,
    ConfigError,
    FileError,
    InputError,
    MissingExtraError,
    VotiveError,
)
from votive.question import Question
from votive.result import Candidate, Claim, Result, Tally
from votive.sample import Caveat, Message, Sample, ToolCall, Usage
from votive.strategies.base import Ballot, Order, Strategy, Verdict, Votes
from votive.strategies.standard import AdaptiveTemperature, EntropySelection, MajorityVote
from votive.strategies.stopping import BetaPosterior, Lead, StopRule
from votive.support.images import Image
from votive.support.version import VERSION as _VERSION

if TYPE_CHECKING:
    from votive import analysis as analysis
    from votive.answers.boolean import Boolean
    from votive.answers.choice import Choice
    from votive.answers.choice.answer import MultiChoice
    from votive.answers.custom import Custom
    from votive.answers.date import Date
    from votive.answers.items import Items
    from votive.answers.math import Math
    from votive.answers.number import Number
    from votive.answers.semantic import EntailmentJudge, Semantic
    from votive.answers.structured import Structured
    from votive.answers.text import Text
    from votive.backends.huggingface import HuggingFaceBackend
    from votive.backends.openai import OpenAIBackend
    from votive.confidence.calibration import Calibration
    from votive.engine.claim_check import ClaimCheck
    from votive.rows import to_rows
    from votive.storage.log import feedback
    from votive.storage.replay_backend import ReplayBackend
    from votive.strategies.cascade import Cascade
    from votive.strategies.weighted import RoutedVote, WeightedVote
    from votive.voter import Voter

__version__ = _VERSION

# A program uses few of these, so each loads when it is first named.
_LAZY = {
    "Voter": "voter",
    "Text": "answers.text",
    "Boolean": "answers.boolean",
    "Choice": "answers.choice",
    "MultiChoice": "answers.choice.answer",
    "Custom": "answers.custom",
    "Date": "answers.date",
    "Items": "answers.items",
    "Math": "answers.math",
    "Number": "answers.number",
    "EntailmentJudge": "answers.semantic",
    "Semantic": "answers.semantic",
    "Structured": "answers.structured",
    "HuggingFaceBackend": "backends.huggingface",
    "OpenAIBackend": "backends.openai",
    "ReplayBackend": "storage.replay_backend",
    "ClaimCheck": "engine.claim_check",
    "Calibration": "confidence.calibration",
    "to_rows": "rows",
    "feedback": "storage.log",
    "Cascade": "strategies.cascade",
    "RoutedVote": "strategies.weighted",
    "WeightedVote": "strategies.weighted",
}

__all__ = [
    "AdaptiveTemperature",
    "AnswerType",
    "Backend",
    "BackendError",
    "Ballot",
    "Batch",
    "BatchError",
    "BetaPosterior",
    "Boolean",
    "Calibration",
    "Candidate",
    "Cascade",
    "Caveat",
    "Choice",
    "Claim",
    "ClaimCheck",
    "ConfigError",
    "Custom",
    "Date",
    "Draw",
    "EntailmentJudge",
    "EntropySelection",
    "FileError",
    "FunctionBackend",
    "HuggingFaceBackend",
    "Image",
    "InputError",
    "Items",
    "Lead",
    "MajorityVote",
    "Math",
    "Message",
    "MissingExtraError",
    "MultiChoice",
    "Number",
    "OpenAIBackend",
    "Order",
    "Price",
    "Question",
    "ReplayBackend",
    "Request",
    "Result",
    "RoutedVote",
    "Sample",
    "Semantic",
    "StopRule",
    "Strategy",
    "Structured",
    "Tally",
    "Text",
    "ToolCall",
    "Usage",
    "Verdict",
    "Voter",
    "Votes",
    "VotiveError",
    "WeightedVote",
    "feedback",
    "to_rows",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "analysis":
            return importlib.import_module("votive.analysis")
        if name not in _LAZY:
            raise AttributeError(f"module 'votive' has no attribute {name!r}")
        value = getattr(importlib.import_module(f"votive.{_LAZY[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
