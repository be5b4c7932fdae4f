"""The real OpenAI, Ollama and Anthropic clients, and loopback servers in their wire formats."""

import base64
import json
import uuid

from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from tests.support.openai_server import OpenAIServer, Response

KEY = "sk-loopback-0123456789"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def openai(server, model="gpt-4.1-mini", **options):
    options = {"api_key": KEY, "max_retries": 0, **options}
    return ChatOpenAI(model=model, base_url=server.url, **options)


def ollama(server, **options):
    return ChatOllama(model="llama3.2", base_url=server.url.removesuffix("/v1"), **options)


def anthropic(server, model="claude-haiku-4-5", **options):
    url = server.url.removesuffix("/v1")
    return ChatAnthropic(model=model, base_url=url, api_key=KEY, max_retries=0, **options)


class _OneReplyServer(OpenAIServer):
    def _objection(self, path, headers, body, number):
        return self.fault(body, number) if self.fault else None

    def _next(self, body):
        with self._lock:
            index, self._choices = self._choices, self._choices + 1
        return self._choice(body, index)


class OllamaServer(_OneReplyServer):
    def _completion(self, body):
        choice = self._next(body)
        line = {
            "model": body["model"],
            "message": choice["message"],
            "done": True,
            "done_reason": choice["finish_reason"],
            "prompt_eval_count": 10,
            "eval_count": 3,
        }
        return Response(200, json.dumps(line) + "\n", {"Content-Type": "application/x-ndjson"})


class AnthropicServer(_OneReplyServer):
    """A reply may be `{"content": [blocks]}`."""

    def _completion(self, body):
        choice = self._next(body)
        content = choice["message"]["content"]
        message = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [{"type": "text", "text": content}] if isinstance(content, str) else content,
            "stop_reason": {"stop": "end_turn", "length": "max_tokens"}[choice["finish_reason"]],
            "usage": {"input_tokens": 10, "output_tokens": 3},
        }
        return Response(200, message)


CLIENTS = {
    "openai": (OpenAIServer, openai),
    "ollama": (OllamaServer, ollama),
    "anthropic": (AnthropicServer, anthropic),
}


def sent(server, name):
    """The value of one parameter for each sample that the server was asked for."""
    return [
        body.get("options", body).get(name)
        for body in server.requests
        for _ in range(body.get("n", 1))
    ]


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.chains, self.models, self.events = [], [], []

    def on_chain_start(self, serialized, inputs, **run):
        self.chains.append(run)

    def on_chat_model_start(self, serialized, messages, **run):
        self.models.append(run)

    def on_custom_event(self, name, data, **run):
        self.events.append((name, data))


class Playing(BaseChatModel):
    """A chat model that gives `samples` in turn, without a server."""

    samples: list
    drawn: list

    @property
    def _llm_type(self):
        return "playing"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        sample = self.samples.pop(0)
        self.drawn.append(sample)
        message = AIMessage(
            "" if sample.refused else sample.text,
            additional_kwargs={"refusal": sample.text} if sample.refused else {},
            tool_calls=[
                {"name": c.name, "args": c.arguments, "id": c.id} for c in sample.tool_calls
            ],
            response_metadata={"finish_reason": "length" if sample.cut_off else "stop"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])
