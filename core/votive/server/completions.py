"""Write the winning reply as a chat completion, whole or as the chunks of a stream."""

from __future__ import annotations

import time
import uuid
from typing import Any

from votive.backends.chat_completions import chat_turn
from votive.backends.finish_reasons import is_token_limit
from votive.chat.chat import ChatCall
from votive.chat.replies import ShownReply
from votive.message import Message
from votive.sample import Usage

Json = dict[str, Any]


def completion(model: str, call: ChatCall, shown: ShownReply) -> Json:
    choice = {"index": 0, "message": _message(call, shown), "finish_reason": _finish(shown)}
    return _head(model, "chat.completion") | {
        "choices": [choice | {"logprobs": None}],
        "usage": _usage(shown.result.usage),
        "votive": _vote(call, shown),
    }


def chunks(model: str, call: ChatCall, shown: ShownReply, *, usage: bool) -> list[Json]:
    head, delta = _head(model, "chat.completion.chunk"), _message(call, shown)
    for index, tool_call in enumerate(delta.get("tool_calls", ())):
        tool_call["index"] = index
    last = {"index": 0, "delta": {}, "finish_reason": _finish(shown)}
    events = [
        head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        head | {"choices": [last], "votive": _vote(call, shown)},
    ]
    return (
        [*events, head | {"choices": [], "usage": _usage(shown.result.usage)}] if usage else events
    )


def _head(model: str, kind: str) -> Json:
    id = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": id, "object": kind, "created": int(time.time()), "model": model}


def _message(call: ChatCall, shown: ShownReply) -> Json:
    if call.as_json and shown.result.abstained:
        # A client would parse `content` as JSON. Its SDK knows a refusal in place of an object.
        return {"role": "assistant", "content": None, "refusal": shown.text}
    extra = shown.sample.extra if shown.sample and shown.tool_calls else {}
    turn = chat_turn(Message("assistant", shown.text, tool_calls=shown.tool_calls, extra=extra))
    return turn | {"content": shown.text or (None if shown.tool_calls else ""), "refusal": None}


def _finish(shown: ShownReply) -> str:
    if shown.tool_calls:
        return "tool_calls"
    samples = [shown.sample] if shown.sample else []
    if shown.result.abstain_reason == "unreadable":
        # The client must learn that a higher limit would help, as it does from a plain call.
        samples = [sample for sample in shown.result.samples if sample.candidate is None]
    cut = sum(sample.cut_off and is_token_limit(sample.finish_reason) for sample in samples)
    return "length" if 2 * cut > len(samples) else "stop"


def _vote(call: ChatCall, shown: ShownReply) -> Json:
    return shown.metadata | {"ignored": list(call.ignored)}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
