"""Remove reasoning blocks, control tokens and invented further turns from a reply."""

from __future__ import annotations

import re

_NAME = r"(?:[a-z]{1,12}[:_])?(?:think|thinking|thoughts?|reasoning|scratchpad|inner_monologue)"
_THOUGHT = r"(?:thought|thinking|think|reasoning)"
# A tag in backticks is being talked about, not used.
_TAG = rf"""(?ix) (?=[<\[◁]) (?<!`) (?:
    (?P<close> </{_NAME}\s?> | \[/{_NAME}\] | ◁/think▷ | <\|(?:/|end_(?:of_)?){_THOUGHT}\|>
             | <\|{_THOUGHT}_end\|> | <\|channel\|>final<\|message\|> | <channel\|>
             | <\|inner_suffix\|> | \[end\ of\ thought\] )
    | <{_NAME}(?:\s?|\ \w++="[^"<>]{{0,40}}")> | <\|inner_prefix\|> | \[begin\ of\ thought\]
    | \[think(?:ing)?\] | ◁think▷ | <\|(?:(?:begin|start)_(?:of_)?)?{_THOUGHT}\|>
    | <\|{_THOUGHT}_start\|> | <\|channel\|>analysis<\|message\|> | <\|channel>thought )"""
# A server that drops special tokens leaves the names of the channels joined to the text.
_BARE_CHANNELS = r"(?s)\A(?:.*assistantfinal|\s*+analysis(?=[A-Z]).*)"
# These have other uses too, so they count only at the start of a reply that then goes on.
_OPENING_BLOCK = r"""(?sx) \A\s*+ (?:
      <(?P<name>analysis|reflection|reason|draft|plan|deliberation)> .*? </(?P=name)>
    | <details[^<>]{0,80}>\s*+<summary>\s*+(?i:think|thought|reason) .*? </details>
    | ```(?:think(?:ing)?|thoughts?|reasoning)\n .*? \n```
    | Thinking\.\.\.\n .*? \.\.\.done\ thinking\.
    | Here\ is\ my\ thought\ process: .*? Here\ is\ my\ response: ) (?=\s*+\S)"""
_OUTPUT = r"(?is)\s*+<(output|response)>(.*)</\1>\s*+"
_END_OF_TURN = r"""(?x) (?<!`) (?: <\|(?:im_end|endoftext|end_of_text|eot_id|eot|end|return|user
    |END_OF_TURN_TOKEN|END_RESPONSE)\|> | <end_of_turn> | <turn\|> | \[\|endofturn\|\] | <eos>
    | <｜(?:end▁of▁sentence|User)｜> | <\|im_start\|>user | (?<=\n)\[INST\]
    | </s>(?=\s*+(?:<s>|\[INST\]|\Z)) )"""
_CONTROL = r"(?<!`)(?:<[|｜][A-Za-z_▁]{2,24}[|｜]>|\[\|[a-z]{2,24}\|\])"
_BOX = r"<\|begin_of_box\|>([^<]{1,2000}+)<\|end_of_box\|>"


def visible(text: str, *, boxes: bool = False) -> str:
    r"""Return the reply without reasoning blocks and control tokens, with plain line ends.

    A block that never closes runs to the end. A lone closing tag ends a block that the chat
    template opened, so all before it is reasoning. The reply stops at a token that ends a turn.
    `boxes` turns the tokens that some models put around an answer into `\boxed{}`.
    """
    if "assistantfinal" in text or text.startswith("analysis"):
        text = re.sub(_BARE_CHANNELS, "", text)
    if block := re.match(_OPENING_BLOCK, text):
        text = text[block.end() :]
    kept: list[str] = []
    position, inside = 0, False
    for tag in re.finditer(_TAG, text) if "<" in text or "[" in text or "◁" in text else ():
        if tag["close"]:
            if not inside:
                kept.clear()
            position, inside = tag.end(), False
        elif not inside:
            kept.append(text[position : tag.start()])
            inside = True
    if not inside:
        kept.append(text[position:])
    reply = "\n".join(kept)
    if (block or position) and (wrapped := re.fullmatch(_OUTPUT, reply)):
        reply = wrapped[2]
    if "<" in reply or "[|" in reply or "[INST]" in reply:
        reply = next((turn for turn in re.split(_END_OF_TURN, reply) if turn.strip()), "")
        reply = re.sub(_BOX, r"\\boxed{\1}", reply) if boxes else reply
        reply = re.sub(r"(?<=\w)<\|[A-Za-z_]{2,24}\|>(?=\w)", " ", reply)
        reply = re.sub(_CONTROL, "", reply)
    reply = reply.replace("\ufeff", "").replace("\u200b", "")
    return reply.replace("\r\n", "\n").replace("\r", "\n").strip()


def as_written(reply: str) -> str:
    """Keep a reply as it is, so that offsets are true to it, unless it holds thinking."""
    return reply if visible(reply).split() == reply.split() else visible(reply)
