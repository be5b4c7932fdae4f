"""Apply a component's arguments: build its Voter, a drop-in's call, and find its passages."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from votive.answers.semantic.answer import Semantic, WholeReply
from votive.backends.base import Backend
from votive.chat.call import ChatCall, check_stream_first
from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy
from votive.chat.shadow import checked_share, shadowed
from votive.errors import ConfigError
from votive.question import Question, checked_compare
from votive.voter import ARGUMENTS, Voter, config_of

_VOTER_ARGUMENTS = tuple(name for name in ARGUMENTS if name != "models")


def build_voter(
    models: object,
    options: Mapping[str, Any],
    *,
    wrap: Callable[[Any], Any],
    drop_in: bool = False,
    own_arguments: Collection[str] = (),
) -> Voter:
    """Build a component's Voter from a Voter, one model or a list of models.

    - `options`: the component's keyword arguments. Those of Voter are applied, to a copy if a Voter
      was given. Those in `own_arguments` are skipped, and any other raises ConfigError.
    - `wrap`: turns one of the framework's models into a backend, and returns anything else as is.
    - `drop_in`: the component stands in for a chat model, and takes a `judge`; see `for_chat`.
    """
    known = {*own_arguments, *_VOTER_ARGUMENTS, *["judge"] * drop_in}
    if unknown := sorted(options.keys() - known):
        raise ConfigError(
            f"Unknown argument {unknown[0]!r}. Pass the Voter or the models first, and then any "
            f"of: {', '.join(sorted(known))}."
        )
    settings = {name: options[name] for name in _VOTER_ARGUMENTS if name in options}
    settings |= {name: wrap(settings[name]) for name in settings.keys() & {"reader", "verify"}}
    if isinstance(models, Voter):
        voter = models.replace(**settings) if settings else models
    else:
        listed = models if isinstance(models, list | tuple) else [models] if models else []
        voter = Voter([wrap(model) for model in listed], **settings)
    judge = options.get("judge")
    return for_chat(voter, judge and wrap(judge)) if drop_in else voter


def for_chat(voter: Voter, judge: Any = None) -> Voter:
    """Make a Voter with no answer type vote on whole replies, which `judge` groups.

    With `claims` the Voter picks its own type. A calibration on short answers keeps those.
    """
    config = config_of(voter)
    if "answer" not in config.defaults or config.claims:
        if judge is not None:
            raise ConfigError(
                "judge= goes with no answer type or claims. Use Semantic(judge) or "
                "ClaimCheck(judge)."
            )
        return voter
    fitted = config.calibration
    if not fitted or fitted.is_default or "WholeReply" in fitted.setup.get("answer type", ()):
        return voter.replace(answer=WholeReply(judge))
    return voter if judge is None else voter.replace(answer=Semantic(judge))


class DropIn(BaseModel):
    """The fields of a framework's chat model that answers by vote."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    voter: Voter = Field(exclude=True)
    abstain_message: str = ABSTAIN_MESSAGE
    own_words: bool | None = None
    compare: Mapping[str, Any] | None = Field(default=None, exclude=True)
    grounded: bool = False
    passages_from: Any = None
    stream_first: bool = False
    shadow: float | None = None


def checked_fields(**fields: Any) -> dict[str, Any]:
    """Raise ConfigError for a bad value among a DropIn's fields, which pydantic would rename."""
    ReplyPolicy(fields.get("abstain_message", ""), fields.get("own_words"))
    checked_compare(fields.get("compare"))
    if (where := fields.get("passages_from")) is not None and not callable(where):
        check_passages_from(where)
    checked_share(fields.get("shadow"), fields["voter"])
    if fields.get("stream_first"):
        check_stream_first(fields["voter"])
    return fields


def plain_backend(model: DropIn) -> Backend[Any] | None:
    """In shadow mode, return the first model, unless the Voter has settings for a plain call."""
    config = config_of(model.voter)
    adds = config.system or config.task or config.examples or config.max_tokens
    return None if model.shadow is None or adds else model.voter.models[0]


def voting_call(model: DropIn, question: Question, settings: Mapping[str, Any]) -> ChatCall:
    """Build the vote on one call. Its `compare` overrides single entries of the model's."""
    compare = {**(model.compare or {}), **checked_compare(settings.get("compare"))}
    policy = ReplyPolicy(model.abstain_message, model.own_words, model.stream_first)
    return ChatCall.build(model.voter, question, {**settings, "compare": compare}, policy)


def served_call(
    model: DropIn, call: ChatCall, vote: ChatCall, settings: Mapping[str, Any]
) -> ChatCall:
    """Return the call whose reply the user gets, and warn of the settings that it ignores."""
    served = shadowed(call, model.shadow, vote, settings)
    warn_ignored(type(model), (call if served is vote else served).ignored)
    return served


def warn_ignored(component: type, names: Sequence[str]) -> None:
    if names:
        warnings.warn(
            f"{component.__name__} ignores {', '.join(names)}. The strategy decides how to sample; "
            "give anything else to the models that vote.",
            stacklevel=3,
        )


_TAG = r"<([A-Za-z_][\w.:-]*)>"


def check_passages_from(where: object) -> tuple[str, ...]:
    """Return the places that `where` names: one, or a list of them."""
    places = tuple(where) if isinstance(where, list | tuple) else (where,)
    named = [x for x in places if isinstance(x, str) and re.fullmatch(f"system|tools|{_TAG}", x)]
    if not places or len(named) < len(places):
        raise ConfigError(
            "passages_from must be 'system', 'tools', a tag such as '<context>', or a list of "
            f"these, not {where!r:.80}."
        )
    return tuple(dict.fromkeys(named))


def find_passages(question: Question, where: str | Sequence[str]) -> list[str]:
    """Return the passages in the question's prompt, in the order of the places in `where`.

    A place is "system" for the system messages, "tools" for the results of tools, or a tag such as
    "<context>" for the text of each such element. The model's own earlier replies never count.
    """
    return [text for place in check_passages_from(where) for text in _passages_in(question, place)]


def _passages_in(question: Question, where: str) -> list[str]:
    turns = Question(question.prompt).messages()
    if where in ("system", "tools"):
        role = "system" if where == "system" else "tool"
        return [turn.content for turn in turns if turn.role == role]
    name = where[1:-1]
    opening = re.compile(rf"<{re.escape(name)}(?:\s[^<>]*)?>")
    found = []
    for turn in turns:
        if turn.role != "assistant":
            # An opening tag that is only mentioned, as in "Use the <context> below", is skipped.
            closed = (opening.split(part) for part in turn.content.split(f"</{name}>")[:-1])
            found += [parts[-1] for parts in closed if len(parts) > 1]
    return found
