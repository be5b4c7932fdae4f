import json

import pytest

from tests.claims.judging import FEE, POLICY, TRUE, verdicts
from tests.cli.test_ask import ask, result_of
from tests.support.command import run_votive
from tests.support.openai_server import OpenAIServer
from votive import Lead, MajorityVote, Number, OpenAIBackend, Result, Voter


def test_the_prompt_and_provider_flags_reach_the_request(tmp_path):
    (tmp_path / "examples.csv").write_text("question,answer\nTwo and two?,4\n")
    with OpenAIServer("Answer: 7") as server:
        run = ask(
            server,
            *("--system", "Be exact.", "--instruction", "Add up.", "--answer", "number"),
            *("--examples", tmp_path / "examples.csv", "--top-p", 0.9, "--top-k", 20),
            *("--reasoning-effort", "none", "--api", "chat"),
        )
    assert run.code == 0, run.err
    body = server.requests[0]
    assert (body["top_p"], body["top_k"], body["reasoning_effort"]) == (0.9, 20, "none")
    system, *turns = [message["content"] for message in body["messages"]]
    assert system.startswith("Be exact.\n\nAdd up.\n\n")
    assert turns == ["Two and two?", "Answer: 4", "How many?"]


def test_a_price_gives_the_cost_in_dollars():
    result = result_of("Answer: 7", "--price", "1,10")
    assert result.cost == pytest.approx(
        (result.usage.input_tokens + 10 * result.usage.output_tokens) / 1e6
    )


def test_a_json_schema_file_is_an_answer_type(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    (tmp_path / "n.json").write_text(json.dumps(schema), "utf-8-sig")
    assert result_of('{"n": 3}', "--schema", tmp_path / "n.json").answer == {"n": 3}


def test_a_saved_voter_is_used_and_flags_replace_its_parts(tmp_path):
    def asked(*flags):
        run = run_votive("ask", "How many?", "--voter", tmp_path / "v.json", "--json", *flags)
        assert run.code == 0, run.err
        return Result.model_validate_json(run.out)

    with OpenAIServer("It is seven.\nAnswer: 7") as server:
        model, strategy = OpenAIBackend("m", server.url), MajorityVote(9, 0.5, stop=Lead(3))
        Voter(model, answer=Number(), strategy=strategy).save(tmp_path / "v.json")
        assert (asked().answer, asked().strategy) == (7, strategy.describe())
        assert asked("-n", 2).strategy == MajorityVote(2, 0.5, stop=Lead(3)).describe()
        assert asked("--answer", "text").answer == "7"


def test_claims_are_marked_and_name_their_source(tmp_path):
    def reply(body, index):
        prompt = body["messages"][-1]["content"]
        return verdicts(prompt) or f"{TRUE} {FEE}\x1b[2J"

    (tmp_path / "policy.txt").write_text(POLICY[1])
    with OpenAIServer(reply) as server:
        run = ask(server, "--unsupported", "flag", "--context", tmp_path / "policy.txt")
    shown = " ".join(run.out.split())
    assert f"{TRUE} {FEE}" in shown
    assert shown.count(" unsupported ") == 1
    assert shown.count("(policy.txt)") == 2
    assert "\x1b" not in run.out


def test_a_refusal_is_shown_in_the_words_of_the_model():
    with OpenAIServer("I'm sorry, but I can't help with that.") as server:
        shown = " ".join(ask(server).out.split())
    assert "the model declined to answer. It said I'm sorry, but I can't help with that." in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--price", "cheap"], "--price takes IN,OUT"),
        (["--price", "1,2", "--price", "1,2"], "once for each of the 1 models"),
        (["--multiple"], "--multiple goes with --choice"),
        (["--locale", "de"], "--locale goes with --answer number or date"),
        (["--judge", "entailment"], "--judge goes with"),
        (["--voter", "a.json", "--voter", "b.json"], "only once"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, message):
    run = run_votive("ask", "How many?", "--model", "openai:m", *flags)
    assert (run.code, message in run.err) == (1, True), run.err


TAGS = ["--choice", "billing", "--choice", "bug", "--choice", "login"]


@pytest.mark.parametrize(
    ("flags", "reply", "answer"),
    [
        (["--answer", "boolean"], "Answer: No", False),
        (["--answer", "date", "--locale", "en-GB"], "Answer: 03/04/2020", "2020-04-03"),
        (["--answer", "number", "--locale", "de"], "Answer: 12.500", 12500),
        (["--answer", "number", "--tolerance", 0.5], "Answer: 3", 3),
        (["--answer", "items"], "Answer: oak; tin", ["oak", "tin"]),
        ([*TAGS, "--multiple"], "Answer: C, A", ["billing", "login"]),
        ([*TAGS, "--rotate"], "Answer: bug", "bug"),
    ],
)
def test_each_answer_type_has_its_flags(flags, reply, answer):
    assert result_of(reply, *flags).answer == answer


def test_each_model_has_its_own_base_url_and_another_provider_takes_none(monkeypatch):
    with OpenAIServer() as first, OpenAIServer() as second, OpenAIServer() as ollama:
        monkeypatch.setenv("OLLAMA_BASE_URL", ollama.url)
        models = ("-m", "openai:a", "-m", "ollama:b", "-m", "openai:c")
        run = run_votive("ask", "q", *models, "--base-url", first.url, "--base-url", second.url)
    assert run.code == 0, run.err
    asked = [{body["model"] for body in server.requests} for server in (first, ollama, second)]
    assert asked == [{"a"}, {"b"}, {"c"}]


@pytest.mark.parametrize(
    ("flags", "urls", "says"),
    [
        ("-m openai:a", 2, "once for each"),
        ("-m ollama:a", 1, "OLLAMA_BASE_URL"),
        ("-m openai:a -m openai:b --reader openai:c", 2, "server of openai:c is not known"),
    ],
)
def test_a_base_url_that_fits_no_model_is_refused(flags, urls, says):
    with OpenAIServer() as server:
        given = [part for at in range(urls) for part in ("--base-url", f"{server.url}/{at}")]
        run = run_votive("ask", "q", *flags.split(), *given)
    assert (says in " ".join(run.err.split()), server.requests) == (True, [])
