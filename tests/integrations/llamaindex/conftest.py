import pytest
from llama_index.core import MockEmbedding, Settings, VectorStoreIndex
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai_like import OpenAILike

from tests.support.openai_server import OpenAIServer


@pytest.fixture(autouse=True)
def no_default_models(monkeypatch):
    """Any use of Settings.llm or Settings.embed_model fails, before a client can be built."""

    def refuse(*args, **kwargs):
        raise LookupError("a default model was resolved through Settings")

    monkeypatch.setattr("llama_index.core.settings.resolve_llm", refuse)
    monkeypatch.setattr("llama_index.core.settings.resolve_embed_model", refuse)
    monkeypatch.setattr(Settings, "_llm", None)
    monkeypatch.setattr(Settings, "_embed_model", None)


@pytest.fixture
def server():
    with OpenAIServer() as running:
        yield running


@pytest.fixture
def openai_like(server):
    def make(**settings):
        defaults = {
            "model": "served",
            "api_base": server.url,
            "api_key": "placeholder",
            "is_chat_model": True,
            "is_function_calling_model": True,
        }
        return OpenAILike(**(defaults | settings))

    return make


class FixedRetriever(BaseRetriever):
    """Gives the same nodes, with falling scores, for any query. A string becomes a TextNode."""

    def __init__(self, *items):
        super().__init__()
        self.calls = []
        self.nodes = [
            NodeWithScore(
                node=TextNode(text=item, id_=f"n{rank}") if isinstance(item, str) else item,
                score=1 - rank / 100,
            )
            for rank, item in enumerate(items)
        ]

    def _retrieve(self, query_bundle):
        self.calls.append("sync")
        return list(self.nodes)

    async def _aretrieve(self, query_bundle):
        self.calls.append("async")
        return list(self.nodes)


@pytest.fixture
def retriever_of():
    return FixedRetriever


@pytest.fixture
def mill():
    return FixedRetriever("The mill was built in 1820.", "The bridge fell in 1901.")


@pytest.fixture
def index():
    nodes = [TextNode(text="The mill was built in 1820.")]
    return VectorStoreIndex(nodes, embed_model=MockEmbedding(4))


@pytest.fixture(params=["sync", "async"])
def query(request):
    """`await query(engine, text)`, once through `query` and once through `aquery`."""

    async def run(engine, text="When was the mill built?"):
        return engine.query(text) if request.param == "sync" else await engine.aquery(text)

    run.mode = request.param
    return run
