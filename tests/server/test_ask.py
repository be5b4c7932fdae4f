"""The route that returns a Result, several Voters at once, and claims."""

import httpx2
import pytest

from tests.claims.judging import word_judge
from tests.support.scripted import Scripted
from tests.support.serving import serving
from votive import ClaimCheck, FunctionBackend, MajorityVote, Result, Voter


def echo(messages, temperature):
    """Reply with the first line of the question."""
    return messages[-1]["content"].splitlines()[0]


@pytest.fixture(scope="module")
def http():
    prose = Scripted(["The mill was built in 1851. It has 9 floors."])
    voters = {
        "echo": Voter(FunctionBackend(echo), strategy=MajorityVote(3)),
        "rag": Voter(prose, claims=ClaimCheck(word_judge())),
    }
    with serving(voters, passages_from="<doc>") as url, httpx2.Client(base_url=url) as client:
        yield client


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        ("Answer: Paris", None, "Paris"),
        ("Answer: 1,200", "number", 1200),
        ("Answer: 12.500", {"type": "number", "locale": "de"}, 12500),
        ("Answer: yes", "boolean", True),
        ("Answer: 4 March 2026", "date", "2026-03-04"),
        ("Answer: blue", {"type": "choice", "options": ["red", "blue"]}, "blue"),
        (
            "Answer: red, blue",
            {"type": "multi_choice", "options": ["red", "blue"]},
            ["red", "blue"],
        ),
        ('{"a": 1}', {"type": "object", "schema": {"type": "object"}}, {"a": 1}),
    ],
)
def test_it_returns_the_result_of_any_answer_type(http, reply, answer, expected):
    response = http.post("/v1/ask", json={"model": "echo", "question": reply, "answer": answer})
    result = Result.model_validate_json(response.text)
    assert (result.answer, result.confidence, len(result.samples)) == (expected, 0.8, 3)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"images": ["/etc/hostname"]}, "data URL"),
        ({"answer": {"type": "choice"}}, "option"),
        ({"answer": {"type": "text", "locale": "de"}}, "takes no locale"),
        ({"answer": {"type": "semantic", "judge": "hf:x"}}, "judge"),
        ({"answer": {"type": "object", "schema": {"$ref": "file:///x"}}}, "not fetched"),
        ({"samples": 100}, "samples"),
        ({"question": " "}, "empty"),
    ],
)
def test_bad_input_is_named(http, fields, words):
    response = http.post("/v1/ask", json={"model": "echo", "question": "?"} | fields)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_with_several_voters_a_request_must_name_one(http):
    assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["echo", "rag"]
    assert http.post("/v1/ask", json={"question": "?"}).status_code == 404


@pytest.mark.parametrize(
    ("question", "extra"),
    [
        ("<doc>The mill was built in 1851.</doc> When?", {}),
        ("When?", {"votive": {"context": ["The mill was built in 1851."]}}),
    ],
)
def test_a_chat_reply_has_its_claims_in_the_body_and_the_headers(http, question, extra):
    body = {"model": "rag", "messages": [{"role": "user", "content": question}]} | extra
    response = http.post("/v1/chat/completions", json=body)
    first, second = response.json()["votive"]["claims"]
    assert (first["verdict"], first["sources"]) == ("supported", [0])
    assert second["verdict"] != "supported"
    headers = response.headers
    assert (headers["x-votive-claims"], headers["x-votive-claims-supported"]) == ("2", "1")
