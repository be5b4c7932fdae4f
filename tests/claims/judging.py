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


def listed(prompt, kind):
    """The passages, samples or claims of a judge's prompt, by label."""
    found = re.findall(rf'(?m)^{kind} (\w\d+): (".*")$', prompt)
    return {label: json.loads(text) for label, text in found}


def words(text):
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def verdicts(prompt):
    """Pass a claim if a text has all its longer words. It is blind to numbers."""
    lines = []
    for label, claim in listed(prompt, "Claim").items():
        sources, agree = (
            [name for name, text in listed(prompt, kind).items() if words(claim) <= words(text)]
            for kind in ("Passage", "Sample")
        )
        verdict = "supported" if sources else "absent"
        lines.append({"claim": label, "verdict": verdict, "sources": sources, "agree": agree})
    return "\n".join(map(json.dumps, lines))


def word_judge():
    return Judge(verdicts)
