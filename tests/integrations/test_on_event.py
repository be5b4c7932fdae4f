"""Every component that takes the Voter's arguments passes `on_event` to its Voter."""

import pytest
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from llama_index.tools.votive import VotiveToolSpec

from langchain_votive import ChatVotive, VotiveRunnable, VotiveTool
from tests.support.scripted import voting
from votive import MajorityVote, Voter


class OneNode(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text="It is x."))]


ASK = {
    "chat model": lambda voter, **options: ChatVotive(voter, **options).invoke("Which?"),
    "runnable": lambda voter, **options: VotiveRunnable(voter, **options).invoke("Which?"),
    "tool": lambda voter, **options: VotiveTool(voter, **options).invoke("Which?"),
    "engine": lambda voter, **options: VotiveQueryEngine(OneNode(), voter, **options).query(
        "Which?"
    ),
    "synthesizer": lambda voter, **options: VotiveSynthesizer(voter, **options).get_response(
        "Which?", ["It is x."]
    ),
    "tool spec": lambda voter, **options: VotiveToolSpec(voter, **options).ask("Which?"),
}


@pytest.mark.parametrize("component", ASK)
def test_a_component_emits_the_events_of_a_plain_voter(component):
    plain, with_models, with_voter, strategy = [], [], [], MajorityVote(3)
    Voter(voting("x"), strategy=strategy, on_event=plain.append).ask("Which?")
    ASK[component](voting("x"), strategy=strategy, on_event=with_models.append)
    ASK[component](Voter(voting("x"), on_event=with_voter.append), strategy=strategy)
    assert plain
    for events in (with_models, with_voter):
        assert list(map(type, events)) == list(map(type, plain))
