"""Apply a component's arguments: build its Voter, and find the passages of `passages_from`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from votive.answers.semantic import Semantic, WholeReply
from votive.errors import ConfigError
from votive.question import Question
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
