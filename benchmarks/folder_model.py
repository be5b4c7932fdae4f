"""Measure with a capable model that has no key here, through a folder of prompts and replies.

A run writes each prompt that has no reply yet as `NAME.prompt.txt`, and that request fails. Have
a model answer each, without the labels or the code, as `NAME.reply.txt`; then run again. Samples
go in one subfolder for each position, so that separate models can write them independently.
"""

import hashlib
import json
from pathlib import Path

from votive import Backend, BackendError, Batch, Price, Sample, Usage
from votive.backends.spec import as_backend


class FolderModel(Backend):
    """Tokens are estimated at four characters each. `missing` holds the unanswered prompts."""

    supports = frozenset({"schema"})
    retries = 0

    def __init__(self, folder, name="folder", price=None):
        self.folder, self.name = Path(folder), name
        self.price = price or Price(1, 4)
        self.missing = set()

    def draw(self, request, draw):
        prompt = written(request)
        name = hashlib.sha256(prompt.encode()).hexdigest()[:12]
        places = range(draw.position, draw.position + draw.n)
        parts = ["judge"] if request.purpose == "judge" else [f"sample-{at}" for at in places]
        replies = [self.folder / part / f"{name}.reply.txt" for part in parts]
        if unanswered := [path for path in replies if not path.exists()]:
            for path in unanswered:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.with_name(f"{name}.prompt.txt").write_text(prompt, encoding="utf-8")
            self.missing.update(unanswered)
            raise BackendError(f"{unanswered[0]} has not been written yet.", fatal=True)
        texts = [path.read_text(encoding="utf-8") for path in replies]
        usage = Usage(
            requests=1, input_tokens=len(prompt) // 4, output_tokens=len("".join(texts)) // 4
        )
        return Batch([Sample(text=text, temperature=draw.temperature) for text in texts], usage)


def written(request):
    """Write a request as plain text. A lone user message stands as it is."""
    turns = request.messages
    if len(turns) == 1 and turns[0].role == "user":
        return turns[0].content
    parts = []
    for turn in turns:
        calls = [json.dumps({"name": c.name, "arguments": c.arguments}) for c in turn.tool_calls]
        parts.append("\n".join([f"[{turn.role}]", *filter(None, [turn.content]), *calls]))
    return "\n\n".join([*parts, "[assistant]"])


def model_named(name):
    """Return the backend for "openai:NAME" or "hf:NAME", or for the path of a folder."""
    return as_backend(name) if ":" in name else FolderModel(name)
