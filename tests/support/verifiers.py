"""Scripted models that compare calls and objects, and that verify an answer."""

import json
import re

from tests.support.mixes import REASONS
from tests.support.scripted import Scripted
from votive import Batch, Sample, Usage


def verdict(risk=0, problem=""):
    return f"{'Yes' if risk < 5 else 'No'}\n{json.dumps({'problem': problem, 'risk': risk})}"


def is_verifying(prompt):
    return prompt.startswith("Check an assistant's next step")


def without_reasons(item):
    """All of `REASONS` mean the same."""
    return re.sub("|".join(map(re.escape, sorted(REASONS, key=len, reverse=True))), "", item)


def judged(prompt, effect=without_reasons, verify=lambda proposal: verdict()):
    """Reply to a judge's prompt, or return None if it is another. Equal `effect`s are grouped."""
    if is_verifying(prompt):
        return verify("\n".join(re.findall(r"(?m)^Proposed \w+: (.*)$", prompt)))
    groups = {}
    for label, item in re.findall(r"(?m)^([A-Z]\d\d): (.*)$", prompt):
        groups.setdefault(effect(item), []).append(label)
    return json.dumps({"groups": list(groups.values())}) if groups else None


def judging(reply, **how):
    """Wrap a loopback server's `reply(body, index)`. `index` counts only the other requests."""
    judgements = []

    def serve(body, index):
        content = body["messages"][-1]["content"]
        prompt = content if isinstance(content, str) else content[-1].get("text", "")
        if (answer := judged(prompt, **how)) is None:
            return reply(body, index - sum(earlier < index for earlier in judgements))
        judgements.append(index)
        return answer

    return serve


class Capable(Scripted):
    """Also judges, as `judged` does. Those requests go to `prompts`, and not to `draws`."""

    def __init__(self, replies, name="scripted", **how):
        super().__init__(replies, name)
        self.how, self.prompts = how, []

    def draw(self, opened, draw):
        if opened.purpose != "judge":
            return super().draw(opened, draw)
        self.prompts.append(opened.messages[-1].content)
        reply = judged(self.prompts[-1], **self.how)
        if isinstance(reply, BaseException):
            raise reply
        sample = reply if isinstance(reply, Sample) else Sample(text=reply or "")
        return Batch([sample], Usage(requests=1, input_tokens=10, output_tokens=3))
