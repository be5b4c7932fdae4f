from contextlib import ExitStack

import pytest

from tests.support.openai_server import OpenAIServer


@pytest.fixture
def serve():
    """Starts loopback servers that last for the test."""
    with ExitStack() as stack:

        def start(*args, kind=OpenAIServer, **options):
            return stack.enter_context(kind(*args, **options))

        yield start
