import base64
import io

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core.schema import (
    Document,
    ImageDocument,
    ImageNode,
    MediaResource,
    NodeWithScore,
    TextNode,
)
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer

from tests.support.scripted import Scripted
from votive import InputError, MajorityVote, Number, Text, Voter


class Windowed(Scripted):
    """A word is a token."""

    context_window = None

    def __init__(self, window, name="windowed", **attributes):
        super().__init__(["Answer: a"], name, context_window=window, **attributes)

    def count_tokens(self, text):
        return len(text.split())

    @property
    def seen(self):
        return self.requests[0].messages[-1]

    @property
    def prompts(self):
        return [request.messages[-1].content for request in self.requests]


def words(label, count):
    return " ".join(f"{label}{index}" for index in range(count))


def ask(retriever, *models, max_tokens=100, **options):
    voter = Voter(models, answer=Text(), strategy=MajorityVote(1), max_tokens=max_tokens)
    return VotiveQueryEngine(retriever, voter, **options).query("Which?")


def test_all_models_see_every_node_in_parts_that_fit_the_smallest_window(retriever_of):
    retriever = retriever_of(words("a", 200), words("b", 350), words("c", 5))
    small, large, unknown = Windowed(600, "small"), Windowed(9000, "large"), Windowed(None)
    response = ask(retriever, large, small, unknown)
    first, second = small.prompts

    assert small.prompts == large.prompts == unknown.prompts
    assert (words("a", 200) in first, "b0" in first) == (True, False)
    assert f"complete:\na\n\n{words('b', 350)}\n\n{words('c', 5)}" in second
    assert response.source_nodes == retriever.nodes
    result = response.metadata["result"]
    assert [model.usage.requests for model in result.models] == [2, 2, 2]
    assert result.warnings == ()


def test_a_response_is_no_surer_than_the_vote_on_an_earlier_part(retriever_of):
    class Unsure(Windowed):
        def draw(self, opened, draw):
            is_first = "a0" in opened.messages[-1].content
            self.replies = ["Answer: 1", "Answer: 1", "Answer: 2"] if is_first else ["Answer: 1"]
            return super().draw(opened, draw)

    voter = Voter(Unsure(600), answer=Number(), strategy=MajorityVote(3), max_tokens=100)
    retriever = retriever_of(words("a", 300), words("b", 300))
    vote = VotiveQueryEngine(retriever, voter).query("How many?").metadata
    assert (vote["answer"], vote["confidence"]) == (1, 3 / 5)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6), st.integers(300, 1200))
def test_each_prompt_fits_and_no_word_is_left_out(sizes, window):
    texts = [words(label, size) for label, size in zip("abcdef", sizes, strict=False)]
    model = Windowed(window)
    synthesizer = VotiveSynthesizer(Voter(model, strategy=MajorityVote(1), max_tokens=100))
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
    response = synthesizer.synthesize("Which?", nodes)

    assert max(map(model.count_tokens, model.prompts)) + 100 <= window
    assert set(" ".join(texts).split()) <= set(" ".join(model.prompts).split())
    assert [node.text for node in response.source_nodes] == texts


def test_an_unknown_window_takes_everything_at_once_unless_one_is_given(retriever_of):
    retriever, whole, parted = retriever_of(words("a", 2000)), Windowed(None), Windowed(None)
    ask(retriever, whole)
    ask(retriever, parted, context_window=1400)
    assert (len(whole.prompts), len(parted.prompts)) == (1, 2)


def test_nodes_that_would_take_too_many_votes_are_refused_before_any_request(retriever_of):
    model = Windowed(500)
    with pytest.raises(InputError, match="over 32 votes"):
        ask(retriever_of(words("a", 20_000)), model)
    assert model.draws == []


@pytest.mark.parametrize(("window", "reply"), [(512, 128), (8000, 512)])
def test_room_is_kept_for_a_reply_of_no_stated_length(retriever_of, window, reply):
    model = Windowed(window)
    ask(retriever_of(words("a", 8000)), model, max_tokens=None)
    assert 0 <= window - reply - model.count_tokens(model.seen.content) < 60


def test_room_is_kept_for_an_llms_own_max_tokens(retriever_of, server, openai_like):
    llm = openai_like(context_window=2000, max_tokens=1500)
    VotiveQueryEngine(retriever_of("word " * 600), llm, strategy=MajorityVote(1)).query("Which?")
    assert 300 < len(server.requests[0]["messages"][-1]["content"].split()) < 500


def test_a_document_without_spaces_is_cut_too(retriever_of):
    model = Windowed(500, count_tokens=len)
    ask(retriever_of(Document(text="水車" * 300)), model, max_tokens=10)
    assert max(map(len, model.prompts)) <= 490
    assert "".join(model.prompts).count("車") >= 300


def test_a_window_with_no_room_for_a_node_is_refused_before_any_request(retriever_of):
    model = Windowed(150)
    with pytest.raises(InputError, match="no room for a node in the 50 tokens"):
        ask(retriever_of(words("a", 100)), model)
    assert model.draws == []


@pytest.fixture
def png():
    file = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), "red").save(file, "PNG")
    return file.getvalue()


def test_every_kind_of_image_node_reaches_a_vision_model(retriever_of, png, tmp_path, server):
    path, encoded = tmp_path / "red.png", base64.b64encode(png).decode()
    path.write_bytes(png)
    retriever = retriever_of(
        ImageNode(image=encoded, text="A red square."),
        ImageNode(image_path=str(path)),
        ImageDocument(image=encoded),
        Document(image_resource=MediaResource(path=path)),
        ImageNode(image_url=server.url + "/red.png"),
    )
    model = Windowed(None)
    response = ask(retriever, model)
    assert [image.data for image in model.seen.images] == [png] * 4 + [None]
    assert (model.seen.images[-1].url, server.connections) == (server.url + "/red.png", 0)
    assert "[Image 1]\nA red square.\n\n[Image 2]" in model.seen.content
    assert (response.source_nodes, response.metadata["warnings"]) == (retriever.nodes, [])


@pytest.mark.parametrize(
    ("supports", "options", "reason"),
    [(set(), {}, "other does not take images"), ({"images"}, {"multimodal": False}, "is off")],
)
def test_without_vision_only_captions_are_shown(retriever_of, png, supports, options, reason):
    encoded = base64.b64encode(png).decode()
    retriever = retriever_of(
        ImageNode(image=encoded, text="A red square."),
        ImageNode(image=encoded, metadata={"file_name": "red.png"}),
    )
    model = Windowed(None)
    response = ask(retriever, model, Windowed(None, "other", supports=supports), **options)
    (warning,) = response.metadata["result"].warnings
    assert (model.seen.images, response.source_nodes) == ((), retriever.nodes[:1])
    assert warning.code == "images_dropped"
    assert reason in warning.message


def test_an_unreadable_image_is_left_out_with_a_warning(retriever_of, tmp_path):
    broken = [
        ImageNode(image_path=str(tmp_path / "gone.png")),
        ImageNode(image="not base64!"),
        ImageNode(image_url="red.png"),
    ]
    response = ask(retriever_of(*broken, "Text."), Windowed(None))
    (warning,) = response.metadata["result"].warnings
    assert [node.text for node in response.source_nodes] == ["Text."]
    assert warning.message.startswith("3 of the retrieved images were not shown. Cannot read")


def test_images_take_room_in_the_window(retriever_of, png):
    nodes = [ImageNode(image=base64.b64encode(png).decode(), text=str(n)) for n in range(5)]
    model = Windowed(3000)
    response = ask(retriever_of(*nodes), model)
    assert [len(request.messages[-1].images) for request in model.requests] == [2, 2, 1]
    assert len(response.source_nodes) == 5
