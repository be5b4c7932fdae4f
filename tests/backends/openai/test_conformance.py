from tests.support.conformance import ProviderConformance
from votive import OpenAIBackend


class TestProviderFaults(ProviderConformance):
    def make(self, url, key, *, extra_body=None, concurrency=4):
        return OpenAIBackend("m", url, key, extra_body=extra_body, concurrency=concurrency)
