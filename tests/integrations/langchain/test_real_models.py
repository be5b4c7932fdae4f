import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableParallel, RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore

from langchain_votive import ChatVotive, VotiveRunnable
from tests.integrations.langchain.providers import openai
from tests.support import minilm
from tests.support.models import smollm
from votive import MajorityVote, Number, Voter

pytestmark = pytest.mark.model

MILL = "The mill {east wing} was built in 1851."
QUESTION = "In which year was the mill {east wing} built?"


class MiniLM(Embeddings):
    def embed_documents(self, texts):
        return minilm.embed(texts)

    def embed_query(self, text):
        return minilm.embed([text])[0]


@pytest.fixture(scope="module")
def retriever():
    texts = ["Otters eat fish and crabs.", MILL, "The ferry leaves at 9 every morning."]
    return InMemoryVectorStore.from_texts(texts, MiniLM()).as_retriever(search_kwargs={"k": 1})


@pytest.fixture(scope="module")
def voter():
    strategy = MajorityVote(6, temperature=0.5)
    return Voter(
        smollm(), answer=Number(), strategy=strategy, reasoning=False, max_tokens=24, seed=0
    )


def test_a_rag_chain_works_with_only_the_model_swapped(retriever, voter):
    prompt = ChatPromptTemplate.from_template("{context}\n\n{question}")
    inputs = {
        "context": retriever | (lambda found: "\n".join(d.page_content for d in found)),
        "question": RunnablePassthrough(),
    }
    assert "1851" in (inputs | prompt | ChatVotive(voter) | StrOutputParser()).invoke(QUESTION)


def test_assign_keeps_the_sources_beside_the_result(retriever, voter):
    found = RunnableParallel(context=retriever, question=RunnablePassthrough())
    output = (found | RunnablePassthrough.assign(result=VotiveRunnable(voter))).invoke(QUESTION)
    assert [document.page_content for document in output["context"]] == [MILL]
    assert (output["result"].answer, len(output["result"].samples)) == (1851, 6)


def test_one_ensemble_mixes_langchain_llamaindex_and_a_local_model(serve):
    from llama_index.llms.openai_like import OpenAILike
    from llama_index.query_engine.votive import LlamaIndexBackend

    server = serve("Answer: 1851")
    llm = OpenAILike(model="like", api_base=server.url, api_key="none", is_chat_model=True)
    models = [openai(server), LlamaIndexBackend(llm), smollm()]
    step = VotiveRunnable(
        models, answer=Number(), reasoning=False, max_tokens=24, seed=0, strategy=MajorityVote(2)
    )
    result = step.invoke({"question": QUESTION, "context": MILL})
    assert result.answer == 1851
    assert [report.samples for report in result.models] == [2, 2, 2]
    assert {body["model"] for body in server.requests} == {"gpt-4.1-mini", "like"}
