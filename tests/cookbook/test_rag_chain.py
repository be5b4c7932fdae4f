"""Recipe 1. Its index always uses real embeddings."""

import pytest

from tests.claims.judging import REFUSAL, verdicts
from tests.support.models import SMOLLM

pytestmark = pytest.mark.model

RECIPE = "1_langchain_rag.py"
FIRE, INVENTED = "A fire destroyed the upper floors in 1842.", "Lightning started the blaze."


def test_the_chain_names_sources_retries_an_invention_and_admits_what_it_lacks(run, server):
    attempts = iter([f"{FIRE} {INVENTED}", FIRE])

    def reply(body, index):
        prompt = body["messages"][-1]["content"]
        return verdicts(prompt) or (REFUSAL if "wheel cost" in prompt else next(attempts))

    server.reply = reply
    fire, wheel, unrelated, _ = run(RECIPE, "--model", "openai:m").split("\n\n")
    assert f"attempt 2\n   supported: {FIRE!r} (mill.txt)" in fire
    assert INVENTED not in fire
    assert "A: I don't know. The model says that the passages do not tell." in wheel
    assert "A: I don't know. No passage was found" in unrelated
    assert "Mona Lisa" not in str(server.requests)


def test_the_chain_runs_on_a_local_model(run):
    question = "In which year was the mill built?"
    printed = run(RECIPE, question, "--model", f"hf:{SMOLLM}")
    assert "Confidence: " in printed
    assert "(mill.txt)" in printed
