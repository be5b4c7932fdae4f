import pytest

from tests.support.api_conformance import ApiConformance
from tests.support.conformance import BackendConformance, ProviderConformance
from tests.support.responses_server import ResponsesServer
from votive import OpenAIBackend


class TestProviderFaults(ProviderConformance):
    def make(self, url, key, *, extra_body=None, concurrency=4):
        return OpenAIBackend("m", url, key, extra_body=extra_body, concurrency=concurrency)


class TestBothApis(ApiConformance):
    polls = True

    def make(self, url, **options):
        return OpenAIBackend("m", url, **options)


class TestOnResponses(BackendConformance):
    @pytest.fixture
    def backend(self):
        with ResponsesServer(chat="refused") as server:
            yield OpenAIBackend("m", server.url)
