"""The README and the pages under docs/, taken apart."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/**/*.md"))]

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str
    line: int
    """The lines of the page that come before `text`."""
    output: str | None
    """A `text` block that follows with no words in between."""


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    source = read(page)
    for fence in _FENCE.finditer(source):
        text = re.sub(rf"(?m)^{fence[1]}", "", fence[3])
        following = _FENCE.match(source[fence.end() :].lstrip("\n"))
        output = following[3] if following and following[2] == "text" else None
        yield Block(fence[2], text, source.count("\n", 0, fence.start(3)), output)


def prose(page):
    return _FENCE.sub("", read(page))


def code_spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def anchors(page):
    """The fragments that GitHub makes of a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
