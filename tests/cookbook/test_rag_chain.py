"""Recipe 1. Its index always uses real embeddings."""

import pytest

from tests.claims.judging import verdicts
from tests.support.models import SMOLLM

pytestmark = pytest.mark.model

RECIPE = "1_langchain_rag.py"
FIRE, INVENTED = "A fire destroyed the upper floors in 1842.", "Lightning started the blaze."


def test_the_chain_names_sources_flags_an_invention_and_admits_what_it_lacks(run, server):
    def reply(body, index):
        prompt = body["messages"][-1]["content"]
        if prompt.startswith("Check each claim"):
            return verdicts(prompt)
        return "NOT_IN_CONTEXT" if "wheel cost" in prompt else f"{FIRE} {INVENTED}"

    server.reply = reply
    fire, wheel, unrelated, _ = run(RECIPE, "--model", "openai:m").split("\n\n")
    assert f"   supported: {FIRE!r} (mill.txt)" in fire
    assert f"   unsupported: {INVENTED!r}" in fire
    assert "A: I don't know. The model says that the passages do not tell." in wheel
    assert "A: I don't know. No passage was found" in unrelated
    assert "Mona Lisa" not in str(server.requests)


def test_the_chain_runs_on_a_local_model(run):
    question = "In which year was the mill built?"
    printed = run(RECIPE, question, "--model", f"hf:{SMOLLM}", "--samples", 3)
    assert "Confidence: " in printed
    assert "(mill.txt)" in printed
