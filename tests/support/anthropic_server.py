"""Anthropic's Messages API on loopback, with the documented rules of current Claude models.

with AnthropicServer([tool_call("look_up", {"id": 7}), "It has shipped."]) as server:
    ChatAnthropic(model=CLAUDE, base_url=server.origin, api_key="key").invoke("Where is it?")
    assert not server.refusals
"""

import hashlib
import json

from tests.support.openai_server import OpenAIServer, Response

CLAUDE = "claude-sonnet-5-5"

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_SHORTEST_CACHED = 1024
_MOST_BREAKPOINTS = 4


def anthropic_error(status, message, kind="invalid_request_error", **fields):
    return Response(
        status, {"type": "error", "error": {"type": kind, "message": message, **fields}}
    )


class AnthropicServer(OpenAIServer):
    """Takes OpenAIServer's replies and `fault`. A reply's `content` may also be a list of blocks.

    With `current` (the default) the model always thinks, and takes neither a forced tool call nor a
    temperature. Its thinking is signed, and is valid only after the very system prompt, tools and
    messages that it was written for. It must come back with its tool call.

    The prompt cache works at the breakpoints, and a word is a token. `refusals` lists the messages
    of the 400s, and `usages` what each reply reported.
    """

    def __init__(self, *args, current=True, **options):
        super().__init__(*args, **options)
        self.current, self.refusals, self.usages = current, [], []
        self._cache, self._thoughtful_calls = set(), set()

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    def _objection(self, path, headers, body, number):
        if self.fault and (response := self.fault(body, number)) is not None:
            return response
        if mistake := next(self._mistakes(body), None):
            self.refusals.append(mistake)
            return anthropic_error(400, mistake)
        return None

    def _mistakes(self, body):
        if self.current and (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            yield 'tool_choice: type "tool" and "any" are not supported for this model.'
        if self.current and body.get("temperature", 1) != 1:
            yield "`temperature` is deprecated for this model."
        blocks = _blocks(body)
        marks = sum("cache_control" in b for _, b in blocks) + ("cache_control" in body)
        if marks > _MOST_BREAKPOINTS:
            yield f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
        calls = set()
        for at, (place, block) in enumerate(blocks):
            match block:
                case {"type": "text", "text": ""}:
                    yield f"{place}: text content blocks must be non-empty"
                case {"type": "thinking"}:
                    if block["signature"] != _signature(blocks[:at], block["thinking"]):
                        yield (
                            f"{place}: Invalid `signature` in `thinking` block. The block is bound "
                            "to a different conversation."
                        )
                case {"type": "tool_use"}:
                    calls.add(block["id"])
                    beside = [other.get("type") for where, other in blocks if where == place]
                    if block["id"] in self._thoughtful_calls and "thinking" not in beside:
                        yield f"{place}: Expected `thinking`, but found `tool_use`."
                case {"type": "tool_result"} if block["tool_use_id"] not in calls:
                    yield f"{place}: unexpected `tool_use_id` found in `tool_result` blocks."

    def _completion(self, body):
        with self._lock:
            index, self._choices = self._choices, self._choices + 1
        choice = self._choice(body, index)
        said = choice["message"]["content"] or []
        content = [{"type": "text", "text": said}] if isinstance(said, str) else list(said)
        for place, call in enumerate(choice["message"].get("tool_calls", ())):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            id = f"toolu_{index}_{place}"
            content.append({"type": "tool_use", "id": id, "name": name, "input": arguments})
            if self.current:
                self._thoughtful_calls.add(id)
        if self.current:
            thought = f"Thought number {index}."
            signature = _signature(_blocks(body), thought)
            content.insert(0, {"type": "thinking", "thinking": thought, "signature": signature})
        message = {
            "id": f"msg_{index}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": _STOP_REASONS[choice["finish_reason"]],
            "usage": self._usage(body, content),
        }
        if not body.get("stream"):
            return Response(200, message)
        text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _events(message))
        return Response(200, text, {"Content-Type": "text/event-stream"})

    def _usage(self, body, content):
        """Read the longest cached prefix, and write one entry at each later breakpoint."""
        blocks = _blocks(body)
        marks = {
            at + 1: b["cache_control"] for at, (_, b) in enumerate(blocks) if "cache_control" in b
        }
        if "cache_control" in body:
            marks[len(blocks)] = body["cache_control"]

        def size(end):
            return sum(_tokens(block) for _, block in blocks[:end])

        written = {"5m": 0, "1h": 0}
        with self._lock:
            ends = range(max(marks, default=0), 0, -1)
            done = next((end for end in ends if _digest(blocks[:end]) in self._cache), 0)
            read = size(done)
            for end in sorted(marks):
                if end > done and size(end) >= _SHORTEST_CACHED:
                    written[marks[end].get("ttl") or "5m"] += size(end) - size(done)
                    self._cache.add(_digest(blocks[:end]))
                    done = end
        usage = {
            "input_tokens": size(len(blocks)) - size(done),
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": sum(written.values()),
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": n for ttl, n in written.items()},
            "output_tokens": sum(map(_tokens, content)),
            "speed": body.get("speed") or "standard",
        }
        self.usages.append(usage)
        return usage


def _blocks(body):
    """List the prompt's blocks in the order in which the model reads them, each with its place."""

    def listed(content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    found = [("tools", tool) for tool in body.get("tools") or ()]
    found += [("system", block) for block in listed(body.get("system") or [])]
    for index, message in enumerate(body["messages"]):
        found += [(f"messages.{index}", block) for block in listed(message["content"])]
    return found


def _digest(blocks):
    bare = [
        (place, {k: v for k, v in block.items() if k != "cache_control" and v is not None})
        for place, block in blocks
    ]
    return hashlib.sha256(json.dumps(bare, sort_keys=True).encode()).hexdigest()


def _signature(prefix, thought):
    return _digest([*prefix, ("thought", {"text": thought})])


def _tokens(block):
    return len(block.get("text", "").split()) or 1


def _events(message):
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        match block["type"]:
            case "text":
                start, deltas = {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
            case "thinking":
                start = {"thinking": "", "signature": ""}
                deltas = [{"type": f"{name}_delta", name: block[name]} for name in start]
            case "tool_use":
                arguments = json.dumps(block["input"])
                start, deltas = (
                    {"input": {}},
                    [{"type": "input_json_delta", "partial_json": arguments}],
                )
            case _:
                start, deltas = {}, []
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **start}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}
