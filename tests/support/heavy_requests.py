"""Requests that are costly to read, and a model that plays along with them."""

import base64
import io
import json
from collections.abc import Callable
from typing import NamedTuple

import PIL.Image

from tests.support.openai_server import tool_call

CHAT = "/v1/chat/completions"
LIGHT = {"messages": [{"role": "user", "content": "hello"}]}
REPLIES = {
    "words": json.dumps({"a": "word " * 30 + "!"}),
    "letters": json.dumps({"a": "a" * 90 + "!"}),
    "objects": json.dumps({"a": [{"id": number} for number in range(3000)]}),
    "nested": '{"a":' * 40 + "{}" + "}" * 40,
}


def reply(body, index):
    """Give the reply that the prompt's first word names."""
    text = REPLIES.get(str(body["messages"][-1]["content"])[:20].split()[0], "Hello.")
    return tool_call("f", text) if body.get("tools") and text != "Hello." else text


class Heavy(NamedTuple):
    """`refusal` is a part of the error's message, for a request past a limit."""

    build: Callable
    refusal: str | None = None
    route: str = CHAT

    def encoded(self):
        return json.dumps(self.build()).encode()


def chat(content, times=1, **fields):
    return {"messages": [{"role": "user", "content": content}] * times, **fields}


def shaped(prompt, schema):
    return chat(prompt, response_format={"type": "json_schema", "json_schema": {"schema": schema}})


def calling(prompt, schema, times=1):
    functions = ({"name": f"f{number or ''}", "parameters": schema} for number in range(times))
    return chat(prompt, tools=[{"type": "function", "function": each} for each in functions])


def field(**schema):
    return {"type": "object", "properties": {"a": schema}}


def fields(count):
    return {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(count)}}


def doubling(levels):
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/0", "$defs": steps | {str(levels): {"type": "object"}}}


def images(side, times=1):
    file = io.BytesIO()
    PIL.Image.new("1", (side, side)).save(file, "TIFF", compression="group4")
    url = "data:image/tiff;base64," + base64.b64encode(file.getvalue()).decode()
    return chat(["What is it?", *[{"type": "image_url", "image_url": {"url": url}}] * times])


WORDS = field(type="string", pattern=r"^(\w+\s?)*$")
RECURSIVE = {"type": "object", "allOf": [{"properties": {"a": {"$ref": "#"}}}] * 2}
OPTIONS = {"type": "multi_choice", "options": [f"option number {n}" for n in range(1000)]}

REQUESTS = {
    "a pattern of nested repeats": Heavy(lambda: shaped("words", WORDS)),
    "that pattern in a tool": Heavy(lambda: calling("words", WORDS)),
    "a pattern that meets its time limit": Heavy(
        lambda: shaped("letters", field(pattern="^(a|aa)+$"))
    ),
    "`$ref`s that double 40 times": Heavy(lambda: shaped("words", doubling(40))),
    "those `$ref`s in a tool": Heavy(lambda: calling("words", doubling(40))),
    "`$ref`s that double with the reply's depth": Heavy(lambda: shaped("nested", RECURSIVE)),
    "`$ref`s that meet their time limit": Heavy(
        lambda: shaped("words", doubling(40) | {"unevaluatedProperties": False})
    ),
    "`uniqueItems` on 3,000 objects": Heavy(lambda: shaped("objects", field(uniqueItems=True))),
    "a schema of 5,000 fields": Heavy(lambda: shaped("words", fields(5000))),
    "1,000 tools of 50 fields": Heavy(lambda: calling("hello", fields(50), 1000)),
    "1,000 options": Heavy(lambda: {"question": "hello", "answer": OPTIONS}, route="/v1/ask"),
    "an image of 8,000 pixels a side": Heavy(lambda: images(8000)),
    "an image of 9,400 pixels a side": Heavy(lambda: images(9400), "67,108,864 pixels"),
    "100 images of 2,000 pixels a side": Heavy(lambda: images(2000, 100), "pixels in all"),
    "10,000 messages": Heavy(lambda: chat("hello", 10_000)),
    "50,000 messages": Heavy(lambda: chat("hello", 50_000), "50,000 entries"),
    "50,000 input items": Heavy(
        lambda: {"input": chat("hello", 50_000)["messages"]}, "50,000 entries", "/v1/responses"
    ),
    "19 MB of text": Heavy(lambda: chat("hello " * 3_200_000)),
    "300,000 empty lists": Heavy(lambda: chat("hello", x=[[[]] * 1000] * 300), "many values"),
    "4 million empty lists": Heavy(lambda: chat("hello", x=[[]] * 4_000_000), "brackets"),
    "lists nested 150 deep": Heavy(
        lambda: chat("hello", x=json.loads("[" * 150 + "]" * 150)), "too deeply"
    ),
}
