"""Turn a request into a vote, within the limits that the server was started with."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from votive.backends.huggingface.settings import DEFAULT_MAX_TOKENS
from votive.backends.openai_formats import as_objects, wanted_back
from votive.backends.parameters import TOKEN_LIMITS
from votive.chat.arguments import find_passages
from votive.chat.call import ChatCall
from votive.chat.shadow import shadowed
from votive.errors import InputError
from votive.message import Message
from votive.question import Question, with_prior
from votive.server.answer_spec import AnswerSpec
from votive.server.bodies import AskRequest, ChatRequest, Json, VoteOptions
from votive.server.guard import ServerSettings
from votive.support.images import pixels_in
from votive.voter import Voter, config_of

MAX_REQUEST_PIXELS = 250_000_000
_PASSED_ON = {"tools", "tool_choice", "parallel_tool_calls", "response_format", "user"}


def chat_call(
    voter: Voter, body: ChatRequest, server: ServerSettings, extras: Mapping[int, Json] = {}
) -> ChatCall:
    """`extras` adds to the `Message.extra` of the message at each index."""
    if (body.model_extra or {}).get("functions"):
        raise InputError("The deprecated field functions is not supported. Send them as tools.")
    options = body.votive or VoteOptions()
    _check_images(body.messages, server)
    messages = [_message(turn, extras.get(index, {})) for index, turn in enumerate(body.messages)]
    question = Question(
        messages,
        context=options.context,
        passages=options.passages or (),
        stop=body.stop or (),
        compare=options.compare,
    )
    if server.passages_from and options.passages is None:
        found = find_passages(question, server.passages_from)
        question = dataclasses.replace(question, passages=found, grounded=True)
        question = with_prior(question, narrowed=True)
    settings = _with_allowed_tools(body.model_dump(include=_PASSED_ON, exclude_none=True))
    settings |= _voter_changes(voter, body, options)
    call = ChatCall.build(voter, question, settings, server.policy)
    ignored = (name for name, value in (body.model_extra or {}).items() if value is not None)
    call = dataclasses.replace(call, ignored=tuple(ignored))
    return shadowed(call, server.shadow, settings=body.model_extra or {})


def asked_question(body: AskRequest, server: ServerSettings) -> Question:
    # As parts of a message, since an image in `images=` could be the path of a file.
    parts = [{"type": "image_url", "image_url": url} for url in body.images]
    turn = {"role": "user", "content": [body.question, *parts]}
    _check_images([turn], server)
    spec = AnswerSpec(type=body.answer) if isinstance(body.answer, str) else body.answer
    return Question([turn], answer=spec.build() if spec else None, context=body.context)


def _voter_changes(voter: Voter, body: ChatRequest, options: VoteOptions) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if (tokens := body.max_completion_tokens or body.max_tokens) and _is_lower(tokens, voter):
        changes["max_tokens"] = tokens
    if (options.min_confidence or 0) > (config_of(voter).min_confidence or 0):
        changes["min_confidence"] = options.min_confidence
    return changes


def _with_allowed_tools(settings: dict[str, Any]) -> dict[str, Any]:
    """Apply a `tool_choice` of the type `allowed_tools` by offering only those tools."""
    match settings.get("tool_choice"):
        case {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(allowed)}}:
            names = [_tool_name(tool) for tool in allowed]
            tools = [tool for tool in settings.get("tools", ()) if _tool_name(tool) in names]
            if not tools or len(tools) < len(names):
                raise InputError("allowed_tools must list one or more of the tools, each once.")
            return settings | {"tools": tools, "tool_choice": mode}
    return settings


def _tool_name(tool: object) -> object:
    match tool:
        case {"function": {"name": name}} | {"name": name}:
            return name
    return None


def _content(given: Mapping[str, Any]) -> object:
    """Return a message's content, with an earlier refusal as its text."""
    content = given.get("content")
    if isinstance(content, list) and content:
        return [
            part.get("refusal")
            if isinstance(part, dict) and part.get("type") == "refusal"
            else part
            for part in content
        ]
    return content or given.get("refusal") or content


def _message(given: Mapping[str, Any], extra: Json) -> Message:
    calls = given.get("tool_calls")
    if not isinstance(calls, list | None):
        raise InputError("A message's tool_calls must be a list.")
    for name in ("name", "tool_call_id"):
        if not isinstance(given.get(name), str | None):
            raise InputError(f"A message's {name} must be a string.")
    message = Message.parse({**given, "content": _content(given)})
    extra = {**extra, **message.extra, **wanted_back(given, as_objects(calls))}
    return dataclasses.replace(message, extra=extra)


def _check_images(turns: Iterable[Json], server: ServerSettings) -> None:
    """Check the images before any is decoded: a small file can hold a huge picture."""
    pixels = 0
    for turn in turns:
        content = turn.get("content")
        for part in content if isinstance(content, list) else [content]:
            match part:
                case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                    if url[:5].lower() == "data:":
                        pixels += pixels_in(url)
                    elif not server.image_urls:
                        raise InputError(
                            "Send an image as a data URL. The model's server would fetch any other "
                            "URL, so those need votive serve --allow-image-urls."
                        )
    if pixels > MAX_REQUEST_PIXELS:
        raise InputError(f"The images are over the limit of {MAX_REQUEST_PIXELS:,} pixels in all.")


def _is_lower(tokens: int, voter: Voter) -> bool:
    """Tell if `tokens` is under every limit on a reply that the Voter or its models have."""
    if (own := config_of(voter).max_tokens) is not None:
        return bool(tokens < own)
    limits = [model.sampling.get(name) for model in voter.models for name in TOKEN_LIMITS]
    limits += [DEFAULT_MAX_TOKENS for model in voter.models if not model.remote]
    return all(tokens < limit for limit in limits if isinstance(limit, int))
