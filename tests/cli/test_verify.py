"""`--verify` from the first question to a calibrated Voter, on a loopback server."""

import json
import re

import pytest

from tests.support.command import run
from tests.support.openai_server import OpenAIServer
from tests.support.verifiers import is_verifying, verdict


def reply(body, index):
    """The small model repeats a mistake on every third number, and the large one notices."""
    prompt = body["messages"][-1]["content"]
    number = int(re.search(r"Double (\d+)", prompt)[1])
    if not is_verifying(prompt):
        return f"Answer: {2 * number + (number % 3 == 0)}"
    assert (body["model"], "Numbers are whole." in prompt) == ("large", True)
    return verdict(0) if f'answer: "{2 * number}"' in prompt else verdict(8, "That is odd.")
