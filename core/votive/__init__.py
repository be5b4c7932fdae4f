"""Ask language models more than once; get one answer, and how far to trust it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from votive.answers.base import AnswerType as AnswerType
from votive.backends.base import Backend as Backend
from votive.backends.base import Batch as Batch
from votive.backends.base import Draw as Draw
from votive.backends.base import Price as Price
from votive.backends.base import Request as Request
from votive.errors import BackendError as BackendError
from votive.errors import BatchError as BatchError
from votive.errors import ConfigError as ConfigError
from votive.errors import FileError as FileError
from votive.errors import InputError as InputError
from votive.errors import MissingExtraError as MissingExtraError
from votive.errors import VotiveError as VotiveError
from votive.question import Question as Question
from votive.result import Candidate as Candidate
from votive.result import Claim as Claim
from votive.result import Result as Result
from votive.result import Tally as Tally
from votive.result import to_rows as to_rows
from votive.sample import Caveat as Caveat
from votive.sample import Message as Message
from votive.sample import Sample as Sample
from votive.sample import ToolCall as ToolCall
from votive.sample import Usage as Usage
from votive.strategies.base import Ballot as Ballot
from votive.strategies.base import Order as Order
from votive.strategies.base import Strategy as Strategy
from votive.strategies.base import Verdict as Verdict
from votive.strategies.base import Votes as Votes
from votive.strategies.standard import AdaptiveTemperature as AdaptiveTemperature
from votive.strategies.standard import EntropySelection as EntropySelection
from votive.strategies.standard import MajorityVote as MajorityVote
from votive.strategies.stopping import BetaPosterior as BetaPosterior
from votive.strategies.stopping import Lead as Lead
from votive.strategies.stopping import StopRule as StopRule
from votive.support.images import Image as Image
from votive.support.version import VERSION as _VERSION

if TYPE_CHECKING:
    from votive import analysis as analysis
    from votive.answers.base import Custom as Custom
    from votive.answers.boolean import Boolean as Boolean
    from votive.answers.choice.answer import Choice as Choice
    from votive.answers.choice.answer import MultiChoice as MultiChoice
    from votive.answers.date import Date as Date
    from votive.answers.math.answer import Math as Math
    from votive.answers.number import Number as Number
    from votive.answers.semantic.answer import Semantic as Semantic
    from votive.answers.semantic.entailment import EntailmentJudge as EntailmentJudge
    from votive.answers.structured import Structured as Structured
    from votive.answers.text import Items as Items
    from votive.answers.text import Text as Text
    from votive.backends.huggingface.backend import HuggingFaceBackend as HuggingFaceBackend
    from votive.backends.openai.backend import OpenAIBackend as OpenAIBackend
    from votive.backends.spec import FunctionBackend as FunctionBackend
    from votive.confidence.calibration import Calibration as Calibration
    from votive.engine.claim_check import ClaimCheck as ClaimCheck
    from votive.storage.log import feedback as feedback
    from votive.storage.replay_backend import ReplayBackend as ReplayBackend
    from votive.strategies.ensembles import Cascade as Cascade
    from votive.strategies.ensembles import RoutedVote as RoutedVote
    from votive.strategies.ensembles import WeightedVote as WeightedVote
    from votive.voter import Voter as Voter

__version__ = _VERSION

# A program uses few of these, so each loads when it is first named.
_LAZY = {
    "Voter": "voter",
    "Text": "answers.text",
    "Boolean": "answers.boolean",
    "Choice": "answers.choice.answer",
    "MultiChoice": "answers.choice.answer",
    "Custom": "answers.base",
    "Date": "answers.date",
    "Items": "answers.text",
    "Math": "answers.math.answer",
    "Number": "answers.number",
    "EntailmentJudge": "answers.semantic.entailment",
    "Semantic": "answers.semantic.answer",
    "Structured": "answers.structured",
    "FunctionBackend": "backends.spec",
    "HuggingFaceBackend": "backends.huggingface.backend",
    "OpenAIBackend": "backends.openai.backend",
    "ReplayBackend": "storage.replay_backend",
    "ClaimCheck": "engine.claim_check",
    "Calibration": "confidence.calibration",
    "feedback": "storage.log",
    "Cascade": "strategies.ensembles",
    "RoutedVote": "strategies.ensembles",
    "WeightedVote": "strategies.ensembles",
}

if not TYPE_CHECKING:
    _OWN = [name for name, it in globals().items() if "votive." in getattr(it, "__module__", "")]
    __all__ = sorted([*_OWN, *_LAZY])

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
