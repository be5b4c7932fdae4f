import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support")

# No test may spend a developer's key, or report to their tracing service.
_PROVIDERS = (
    "OPENAI",
    "AZURE_OPENAI",
    "ANTHROPIC",
    "GEMINI",
    "GOOGLE",
    "GROQ",
    "OPENROUTER",
    "OLLAMA",
)
for name in list(os.environ):
    if name.startswith((*(f"{provider}_" for provider in _PROVIDERS), "LANGSMITH_", "LANGCHAIN_")):
        del os.environ[name]

# A shell starts background jobs with Ctrl-C ignored, and the tests that press it would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
