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
from votive import InputError, MajorityVote, Text, Voter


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


def words(label, count):
    return " ".join(f"{label}{index}" for index in range(count))


def ask(retriever, *models, max_tokens=100, **options):
    voter = Voter(models, answer=Text(), strategy=MajorityVote(1), max_tokens=max_tokens)
    return VotiveQueryEngine(retriever, voter, **options).query("Which?")


def test_all_models_see_what_fits_the_smallest_window(retriever_of):
    retriever = retriever_of(words("a", 200), words("b", 400), words("c", 5))
    small, large, unknown = Windowed(600, "small"), Windowed(9000, "large"), Windowed(None)
    response = ask(retriever, large, small, unknown)
    whole, cut = response.source_nodes

    assert small.seen == large.seen == unknown.seen
    assert f"{whole.text}\n\n{cut.text}\n\nQuestion" in small.seen.content
    assert 440 < len(small.seen.content.split()) <= 500
    assert whole is retriever.nodes[0]
    assert (cut.node_id, cut.score, cut.text) == ("n1", 0.99, words("b", len(cut.text.split())))
    assert retriever.nodes[1].text == words("b", 400)
    assert response.metadata["warnings"] == ["source_cut", "sources_dropped"]
    assert all("small" in warning.message for warning in response.metadata["result"].warnings)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6), st.integers(300, 1200))
def test_the_prompt_fits_and_the_sources_are_exactly_what_it_holds(sizes, window):
    texts = [words(label, size) for label, size in zip("abcdef", sizes, strict=False)]
    model = Windowed(window)
    synthesizer = VotiveSynthesizer(Voter(model, strategy=MajorityVote(1), max_tokens=100))
    response = synthesizer.synthesize(
        "Which?", [NodeWithScore(node=TextNode(text=t)) for t in texts]
    )
    shown = [node.text for node in response.source_nodes]

    assert model.count_tokens(model.seen.content) + 100 <= window
    assert model.seen.content.startswith("Context:\n" + "\n\n".join(shown) + "\n\nQuestion")
    assert "\n".join(texts).startswith("\n".join(shown))
    assert bool(response.metadata["warnings"]) == (shown != texts)


def test_an_unknown_window_keeps_everything_unless_one_is_given(retriever_of):
    retriever = retriever_of(words("a", 20_000))
    assert ask(retriever, Windowed(None)).source_nodes == retriever.nodes
    assert ask(retriever, Windowed(None), context_window=500).metadata["warnings"] == ["source_cut"]


@pytest.mark.parametrize(("window", "reply"), [(512, 128), (8000, 512)])
def test_room_is_kept_for_a_reply_of_no_stated_length(retriever_of, window, reply):
    model = Windowed(window)
    ask(retriever_of(words("a", 9000)), model, max_tokens=None)
    assert 0 <= window - reply - model.count_tokens(model.seen.content) < 60


def test_room_is_kept_for_an_llms_own_max_tokens(retriever_of, server, openai_like):
    llm = openai_like(context_window=2000, max_tokens=1500)
    VotiveQueryEngine(retriever_of("word " * 3000), llm, strategy=MajorityVote(1)).query("Which?")
    assert 300 < server.billed.input_tokens < 500


def test_a_document_without_spaces_is_cut_too(retriever_of):
    model = Windowed(500, count_tokens=len)
    retriever = retriever_of(Document(text="水車" * 500_000))
    (cut,) = ask(retriever, model, max_tokens=10).source_nodes
    assert cut.get_content() in model.seen.content
    assert 80 <= len(cut.get_content()) < len(model.seen.content) <= 490


def test_a_window_with_no_room_for_a_node_is_refused_before_any_request(retriever_of):
    model = Windowed(150)
    with pytest.raises(InputError, match="no room for the first node in the 50 tokens"):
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
    assert len(model.seen.images) == len(response.source_nodes) == 2
    assert response.metadata["warnings"] == ["sources_dropped"]
