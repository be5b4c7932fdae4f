import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.query_engine.votive import VotiveQueryEngine

from tests.support.minilm import embed
from tests.support.models import flan_t5, smollm
from votive import MajorityVote, Number, Voter

pytestmark = pytest.mark.model

MILL = "The water mill at Alder Ford was built in 1820. Its ledger is marked {query_str}."
OTHERS = ["Honey bees visit clover in June.", "The night train to Vienna leaves at 21:40."]


class MiniLM(BaseEmbedding):
    def _get_text_embedding(self, text):
        return embed([text])[0]

    def _get_query_embedding(self, query):
        return embed([query])[0]

    async def _aget_query_embedding(self, query):
        return embed([query])[0]


def index_of(*texts):
    documents = [Document(text=text) for text in texts]
    return VectorStoreIndex.from_documents(documents, embed_model=MiniLM())


def test_a_vector_index_and_a_local_model_answer_with_sources():
    voter = Voter(
        smollm(), answer=Number(), strategy=MajorityVote(5), reasoning=False, max_tokens=32, seed=0
    )
    engine = VotiveQueryEngine(index_of(*OTHERS, MILL).as_retriever(similarity_top_k=1), voter)
    response = engine.query("In which year was the water mill built?")
    assert [node.text for node in response.source_nodes] == [MILL]
    assert response.metadata["answer"] == 1820
    assert "1820" in str(response)
    assert len(response.metadata["result"].samples) == 5


async def test_a_long_document_is_read_in_parts_of_a_real_models_window():
    model = flan_t5()
    index = index_of(MILL + " The wheel turns slowly in the stream." * 100)
    engine = VotiveQueryEngine(
        index.as_retriever(), model, answer=Number(), strategy=MajorityVote(1), max_tokens=8
    )
    response = await engine.aquery("In which year was the water mill built?")
    usage = response.metadata["result"].usage
    assert usage.requests > 1
    assert model.context_window < usage.input_tokens <= usage.requests * model.context_window
