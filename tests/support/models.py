"""Real small models, each loaded once for the whole test run. Mark their tests `model`."""

from functools import cache

from votive import HuggingFaceBackend

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
FLAN_T5 = "google/flan-t5-small"


@cache
def backend(name):
    return HuggingFaceBackend(name, device="cpu")


def smollm():
    return backend(SMOLLM)


def smolvlm():
    return backend(SMOLVLM)


def flan_t5():
    return backend(FLAN_T5)
