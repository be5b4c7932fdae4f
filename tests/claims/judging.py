"""A scripted language model that judges claims, and a refund policy to judge them against."""

import json
import re

from tests.support.judges import Judge

POLICY = [
    "Standard shipping takes 5 business days. Express shipping costs $12.",
    "Unused items can be returned within 30 days. Refunds go to the original payment method.",
]
TRUE = "Unused items can be returned within 30 days. Refunds go to the original payment method."
FEE = "A 15% restocking fee applies."
REFUSAL = "The context does not say."


def listed(prompt, name):
    """The quoted lines of a judge's prompt, by what the group in the pattern `name` matched."""
    return {key: json.loads(text) for key, text in re.findall(rf'(?m)^{name}: (".*")$', prompt)}


def parts(prompt):
    """The parts of the reply by label, with the control item last."""
    return listed(prompt, r"([A-Z]\d+)")


def words(text):
    text = re.sub(r"\[\d+\]", "", text.lower())
    return set(re.findall(r"[a-z]{4,}|\d+", text))


def row(prompt, label, part):
    """Pass a part if one text has all its longer words and its numbers."""
    if part == REFUSAL or part.endswith("!"):
        return [label, "", "none", "0"]
    passages, told, samples = (
        [key for key, text in listed(prompt, name).items() if words(part) <= words(text)]
        for name in (r"Passage (\d+)", r"(Evidence, \w+ message)", r"Sample (\d+)")
    )
    if not (passages or told):
        return [
            label,
            "",
            "unsupported",
            "1" if samples and "Passage 1" not in prompt else "8",
            "",
            " ".join(samples),
        ]
    verdict = "supported" if set(re.findall(r"\[(\d+)\]", part)) <= set(passages) else "miscited"
    return [label, "", verdict, "0", " ".join(passages), " ".join(samples)]


def verdicts(prompt):
    """The judge's reply, or an empty string for any other prompt."""
    if not (found := parts(prompt)):
        return ""
    kind = "declined" if next(iter(found.values())) == REFUSAL else "answer"
    return json.dumps({"verdicts": [row(prompt, *part) for part in found.items()], "kind": kind})


def word_judge():
    return Judge(verdicts)


def judge_saying(*fields, kind="answer"):
    """A judge that gives every part the same row, and gets the control right."""

    def reply(prompt):
        *own, control = parts(prompt)
        rows = [*([label, *fields] for label in own), [control, "", "unsupported", "9"]]
        return json.dumps({"verdicts": rows, "kind": kind})

    return Judge(reply)
