"""Remove the reasoning blocks that some models put before their reply."""

from __future__ import annotations

import re

_NAME = r"(?:think|thinking|thoughts?|reasoning|scratchpad|seed:think)"
# A tag in backticks is being talked about, not used.
_TAG = rf"""(?ix) (?=[<\[◁]) (?<!`) (?:
    (?P<close> </{_NAME}\s?> | \[/think\] | ◁/think▷ | <\|end_of_thought\|>
             | <\|channel\|>final<\|message\|> )
    | <{_NAME}\s?> | \[think\] | ◁think▷ | <\|begin_of_thought\|>
    | <\|channel\|>analysis<\|message\|> )"""
_CONTROL = r"<\|[a-z_]{2,24}\|>|<end_of_turn>|<eos>|</s>\s*+\Z|\ufeff|\u200b"


def visible(text: str) -> str:
    """Return the reply without reasoning blocks and control tokens, with plain line ends.

    A block that never closes runs to the end. A lone closing tag ends a block that the chat
    template opened, so all before it is reasoning.
    """
    kept: list[str] = []
    position, inside = 0, False
    for tag in re.finditer(_TAG, text):
        if tag["close"]:
            if not inside:
                kept.clear()
            position, inside = tag.end(), False
        elif not inside:
            kept.append(text[position : tag.start()])
            inside = True
    if not inside:
        kept.append(text[position:])
    return re.sub(_CONTROL, "", "\n".join(kept)).replace("\r\n", "\n").replace("\r", "\n").strip()
