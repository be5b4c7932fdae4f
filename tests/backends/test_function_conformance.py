import pytest

from tests.support.conformance import BackendConformance
from votive import FunctionBackend


def reply(messages, temperature):
    return "Answer: Paris"


async def async_reply(messages, temperature):
    return "Answer: Paris"


class TestFunctionBackend(BackendConformance):
    @pytest.fixture(params=[reply, async_reply])
    def backend(self, request):
        return FunctionBackend(request.param)
