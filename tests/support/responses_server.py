"""A loopback server with both of OpenAI's APIs, which checks requests against the SDK's types."""

import functools
import inspect
from collections import Counter

from tests.support.openai_server import OpenAIServer, Response, error

_ONLY_RESPONSES = "This model is only supported in v1/responses and not in v1/chat/completions."
_NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for this model in "
    "/v1/chat/completions. Please use /v1/responses instead."
)
_INPUT_PARTS = {"input_text", "input_image", "output_text"}


class ResponsesServer(OpenAIServer):
    """Serves the Responses API too, from the same replies and options as chat completions.

    `chat` is "served", "refused" or "no_tools". Every reply gets `reply_headers`, and reports
    `cached` tokens read from the cache, `written` to it and spent on `reasoning` in its totals.

    A request with `background` is queued, and its reply is ready at poll number `polls_needed`.
    `cancelled` lists the ids of the responses that were cancelled.
    A reply's `commentary` comes as a message of that phase, before the final one.
    """

    def __init__(self, *args, chat="served", **options):
        super().__init__(*args, **options)
        self.chat, self.reply_headers = chat, {}
        self.cached = self.written = self.reasoning = 0
        self.polls_needed, self.polls, self._jobs = 2, Counter(), {}
        self.cancelled = []

    @property
    def apis(self):
        return ["responses" if path.endswith("/responses") else "chat" for path in self.paths]

    def _objection(self, path, headers, body, number):
        if not path.endswith("/responses"):
            if self.chat == "refused":
                return error(404, _ONLY_RESPONSES, param="model")
            if self.chat == "no_tools" and body.get("tools"):
                return error(400, _NO_TOOLS, param="reasoning_effort")
        elif mistake := _mistake(body):
            return error(400, f"Invalid request: {mistake}.", param=mistake)
        return super()._objection("/chat/completions", headers, body, number)

    def _completion(self, body):
        chat = super()._completion({**body, "messages": messages_of(body)}).body
        usage = chat.get("usage", {})
        details = {"cached_tokens": self.cached, "cache_write_tokens": self.written}
        usage["prompt_tokens_details"] = details
        usage["completion_tokens_details"] = {"reasoning_tokens": self.reasoning}
        reply = _as_response(chat) if "input" in body else chat
        if body.get("background"):
            self._jobs[reply["id"]] = reply
            reply = _unfinished(reply, "queued")
        return Response(200, reply, self.reply_headers)

    def respond(self, path, headers, body):
        if not path.endswith("/cancel"):
            return super().respond(path, headers, body)
        self.cancelled.append(id := path.split("/")[-2])
        return Response(200, _unfinished(self._jobs[id], "cancelled"))

    def fetch(self, path):
        reply = self._jobs[id := path.rpartition("/")[2]]
        self.polls[id] += 1
        is_ready = self.polls[id] >= self.polls_needed
        return Response(200, reply if is_ready else _unfinished(reply, "in_progress"))


def failed_response(code, message):
    """A failure as the Responses API reports it, with status 200."""
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "tools": []}
    return Response(
        200, _unfinished(head, "failed") | {"error": {"code": code, "message": message}}
    )


def _unfinished(reply, status):
    return {**reply, "status": status, "output": [], "usage": None}


def messages_of(body):
    """Return the turns that have a role, from a request to either API."""
    return body.get("messages") or [item for item in _items(body) if "role" in item]


def _items(body):
    given = body["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


@functools.cache
def _parameters():
    from openai.resources.responses import Responses

    return set(inspect.signature(Responses.create).parameters)


def _mistake(body):
    """Name the parameter that the Responses API would refuse, if any."""
    if unknown := body.keys() - _parameters():
        return min(unknown)
    if any("name" not in tool for tool in body.get("tools") or ()):
        return "tools"
    if isinstance(choice := body.get("tool_choice"), dict) and "name" not in choice:
        return "tool_choice"
    wanted = (body.get("text") or {}).get("format", {})
    if wanted.get("type") == "json_schema" and not {"name", "schema"} <= wanted.keys():
        return "text.format"
    if (body.get("max_output_tokens") or 16) < 16:
        return "max_output_tokens"
    calls = set()
    for item in _items(body):
        parts = item["content"] if isinstance(item.get("content"), list) else ()
        if "tool_calls" in item or item.get("role") == "tool":
            return "input"
        if any(part["type"] not in _INPUT_PARTS for part in parts):
            return "input"
        if item.get("type") == "function_call" and isinstance(item["arguments"], str):
            calls.add(item["call_id"])
        if item.get("type") == "function_call_output" and item["call_id"] not in calls:
            return "input"
    return None


def _as_response(chat):
    (choice,) = chat["choices"]
    message, parts, output = choice["message"], [], []
    if thinking := message.get("reasoning_content"):
        summary = [{"type": "summary_text", "text": thinking}]
        output.append(
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"}
        )
    if text := message["content"]:
        logprobs = (choice["logprobs"] or {}).get("content", [])
        parts.append({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs})
    if message.get("refusal"):
        parts.append({"type": "refusal", "refusal": message["refusal"]})
    head = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    if aside := message.get("commentary"):
        said = [{"type": "output_text", "text": aside, "annotations": []}]
        output.append({**head, "id": "msg_0", "phase": "commentary", "content": said})
        head["phase"] = "final_answer"
    if parts:
        output.append({**head, "content": parts})
    for call in message.get("tool_calls", ()):
        output.append(
            {"type": "function_call", "id": "fc_1", "call_id": call["id"], **call["function"]}
        )
    reasons = {"length": "max_output_tokens", "content_filter": "content_filter"}
    reason, usage = reasons.get(choice["finish_reason"]), chat.get("usage")
    return {
        "id": chat["id"].replace("chatcmpl-", "resp_"),
        "object": "response",
        "created_at": 1,
        "model": chat["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage
        and {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": usage["prompt_tokens_details"],
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": usage["completion_tokens_details"],
            "total_tokens": usage["total_tokens"],
        },
    }
