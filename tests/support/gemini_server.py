"""The Gemini API on loopback, with the documented rules of Gemini 3 on thought signatures."""

import base64
import json

from tests.support.openai_server import OpenAIServer, Response

GEMINI = "gemini-3.5-flash"
BLOCKED_PROMPT = {"finish_reason": "prompt"}
"""A reply with no candidates, as for a prompt that the filter blocks."""

_SKIP = b"skip_thought_signature_validator"
_FINISH_REASONS = {
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
}


def gemini_error(status, message, name="INVALID_ARGUMENT"):
    return Response(status, {"error": {"code": status, "message": message, "status": name}})


class GeminiServer(OpenAIServer):
    """Takes OpenAIServer's replies and `fault`. A finish reason may also be one of Gemini's own.

    The first function call of each reply is signed, and must come back with that signature.
    `skipped` counts the placeholders with which a client may skip that check, and lose the model's
    reasoning. `refusals` lists the messages of the 400s.
    """

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.refusals, self.skipped = [], 0
        self._signatures = {}

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    def respond(self, path, headers, body):
        response = super().respond(path, headers, body)
        if response.status != 200 or ":streamGenerateContent" not in path:
            return response
        event = f"data: {json.dumps(response.body)}\n\n"
        return Response(200, event, {"Content-Type": "text/event-stream"})

    def _objection(self, path, headers, body, number):
        if self.fault and (response := self.fault(body, number)) is not None:
            return response
        if mistake := next(self._mistakes(body), None):
            self.refusals.append(mistake)
            return gemini_error(400, mistake)
        return None

    def _mistakes(self, body):
        for content in body["contents"]:
            calls = [part for part in content["parts"] if "functionCall" in part]
            if calls:
                given = base64.urlsafe_b64decode(calls[0].get("thoughtSignature", ""))
                call = calls[0]["functionCall"]
                if given in (_SKIP, base64.urlsafe_b64decode(_SKIP)):
                    self.skipped += 1
                elif self._signatures.get(given) != (call["name"], call["args"]):
                    yield "Function call is missing a thought_signature in functionCall parts."

    def _completion(self, body):
        with self._lock:
            index, self._choices = self._choices, self._choices + 1
        choice = self._choice(body, index)
        message, reason = choice["message"], choice["finish_reason"]
        parts = [{"text": message["content"]}] if message["content"] else []
        for place, call in enumerate(message.get("tool_calls", ())):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            parts.append(
                {"functionCall": {"id": f"fc_{index}_{place}", "name": name, "args": arguments}}
            )
            if not place:
                # Not valid UTF-8, like a real one.
                signature = b"\xff\xfe signature %d" % index
                self._signatures[signature] = (name, arguments)
                parts[-1]["thoughtSignature"] = base64.b64encode(signature).decode()
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 3, "totalTokenCount": 13}
        reply = {"usageMetadata": usage, "modelVersion": GEMINI, "responseId": f"r{index}"}
        if reason == "prompt":
            return Response(200, {**reply, "promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})
        candidate = {"index": 0, "finishReason": _FINISH_REASONS.get(reason, reason)}
        if parts:
            candidate["content"] = {"role": "model", "parts": parts}
        return Response(200, {**reply, "candidates": [candidate]})
