"""Scripted language models that play the judge of `Semantic`."""

import json
import re

from votive import FunctionBackend


def listed(prompt):
    """The answers in a judge's prompt, by label."""
    return {label: json.loads(text) for label, text in re.findall(r'(?m)^(\w\d\d): (".*)$', prompt)}


def verdict(prompt, meaning):
    """A reply that groups the answers with equal `meaning(text)`."""
    groups = {}
    for label, text in listed(prompt).items():
        groups.setdefault(meaning(text), []).append(label)
    return json.dumps(list(groups.values()))


class Judge(FunctionBackend):
    """Replies with `reply(prompt)`, and keeps its prompts."""

    def __init__(self, reply):
        super().__init__(self._judge, "judge")
        self.reply = reply
        self.prompts = []

    def _judge(self, messages, temperature):
        self.prompts.append(messages[-1]["content"])
        return self.reply(self.prompts[-1])


def by_keyword(*keywords):
    """A judge to whom answers mean the same if they hold the same one of `keywords`."""

    def meaning(text):
        return next((word for word in keywords if word in text), text)

    return Judge(lambda prompt: verdict(prompt, meaning))


def by_meaning(meaning, **overall):
    """A judge that groups by `meaning(text)`. A meaning that is a kind of turn is listed as one."""

    def reply(prompt):
        kinds = {
            kind: [label for label, text in listed(prompt).items() if meaning(text) == kind]
            for kind in ("declined", "not_in_context", "conversation")
        }
        return json.dumps({"groups": json.loads(verdict(prompt, meaning)), **kinds, **overall})

    return Judge(reply)
