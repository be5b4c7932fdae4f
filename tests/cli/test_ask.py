import subprocess
import sys

import PIL.Image
import pytest

from tests.support.command import run_votive
from tests.support.openai_server import OpenAIServer
from votive import Result


def ask(server, *args, question="How many?"):
    return run_votive("ask", question, "--model", "openai:m", "--base-url", server.url, *args)


def result_of(replies, *args):
    with OpenAIServer(replies) as server:
        run = ask(server, "--json", *args)
    assert run.code == 0, run.err
    return Result.model_validate_json(run.out)


def test_it_shows_the_answer_confidence_bars_and_temperatures():
    with OpenAIServer(["Answer: 84"] * 4 + ["Answer: 48"]) as server:
        run = ask(server, "--answer", "number")
    assert [line.split() for line in run.out.splitlines()[:6]] == [
        ["Answer", "84"],
        ["Confidence", "0.75", "(agreement,", "not", "a", "probability)"],
        ["Votes", "█" * 16, "8", "84"],
        ["█" * 4, "2", "48"],
        ["Rounds", "5", "samples", "temperature", "0.7", "margin", "0.60"],
        ["5", "samples", "temperature", "0.8", "margin", "0.60"],
    ]


def test_with_json_a_real_process_prints_the_result_and_nothing_else(tmp_path):
    with OpenAIServer("Answer: Zürich") as server:
        command = [sys.executable, "-m", "votive", "ask", "Where?", "--json"]
        command += ["--model", "openai:m", "--base-url", server.url]
        done = subprocess.run(command, capture_output=True, check=True, cwd=tmp_path)
    assert Result.model_validate_json(done.stdout).answer == "Zürich"


@pytest.mark.parametrize(
    ("args", "strategy"),
    [
        ("--samples 8", "AdaptiveTemperature(samples=8, stop=Lead(4))"),
        ("--strategy adaptive --temperature 0.4", "AdaptiveTemperature(samples=20, start=0.4)"),
        (
            "--strategy majority --stop beta:0.9",
            "MajorityVote(samples=16, stop=BetaPosterior(0.9))",
        ),
        (
            "--model openai:other --samples 3",
            "EntropySelection(samples=3, stop=Lead(8), majority_wins=True)",
        ),
        ("--model openai:other --strategy cascade --samples 6", "Cascade(samples=6)"),
    ],
)
def test_flags_choose_the_strategy(args, strategy):
    assert result_of("Answer: 4", *args.split()).strategy == strategy


@pytest.mark.parametrize(
    ("reply", "args", "answer"),
    [
        ("Answer: B", "--choice red --choice green", "green"),
        (r"\boxed{\frac{1}{2}}", "--answer math", r"\frac{1}{2}"),
        ("Answer: in 1775", "--answer semantic", "in 1775"),
        ('{"total": 3}', "--schema tests.test_result:Invoice", {"total": 3}),
    ],
)
def test_flags_choose_the_answer_type(reply, args, answer):
    assert result_of(reply, *args.split()).answer == answer


def test_a_context_file_and_an_image_reach_the_model(tmp_path):
    (tmp_path / "mill.txt").write_text("The {mill} is in Zürich.", encoding="utf-16")
    PIL.Image.new("RGB", (2, 2)).save(tmp_path / "mill.png")
    with OpenAIServer() as server:
        ask(server, "--context", tmp_path / "mill.txt", "--image", tmp_path / "mill.png")
    image, text = server.requests[0]["messages"][0]["content"]
    assert image["image_url"]["url"].startswith("data:image/png;base64,")
    assert "The {mill} is in Zürich." in text["text"]


def test_a_models_text_cannot_drive_the_terminal():
    with OpenAIServer("Answer: [bold]x\x1b]0;owned\x07 :smile: y") as server:
        run = ask(server)
    assert r"[bold]x\x1b]0;owned\x07 :smile: y" in run.out
    assert "\x1b" not in run.out + run.err


def test_abstaining_is_shown_and_is_no_error():
    with OpenAIServer("Quite a few.") as server:
        run = ask(server, "--answer", "number")
    assert (run.code, "No reliable answer: too few replies gave a readable answer" in run.out) == (
        0,
        True,
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--samples 0", "samples must be"),
        ("--model gpt-4", "Unknown model 'gpt-4'"),
        ("--model hf:./no/such/folder", "no/such/folder"),
        ("--context missing.txt", "missing.txt"),
        ("--image missing.png", "missing.png"),
        ("--calibration missing.json", "missing.json"),
        ("--choice only", "option"),
        ("--choice a --choice b --answer number", "only one of"),
        ("--schema nowhere:Nothing", "nowhere"),
        ("--stop soon", "Unknown stop rule"),
        ("--strategy weighted", "--weights"),
        ("--probabilities", "--choice"),
        ("--min-confidence 0.99", "never be reached"),
    ],
)
def test_bad_input_is_one_line_before_anything_is_spent(args, message):
    with OpenAIServer() as server:
        run = ask(server, *args.split())
    assert (run.code != 0, run.out, server.requests) == (True, "", [])
    assert (run.err.count("\n"), message in run.err) == (1, True), run.err


@pytest.mark.parametrize("args", ["--samples many", "--strategy best", "--colour"])
def test_a_wrong_flag_is_named_before_anything_is_spent(args):
    with OpenAIServer() as server:
        run = ask(server, *args.split())
    assert (run.code, run.out, server.requests) == (2, "", [])
    assert args.split()[0] in run.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["", "--model", "openai:m"], "prompt is empty"),
        (["Why?"], "No model"),
        (["Why?", "--model", "openai:m"], "OPENAI_API_KEY"),
    ],
)
def test_a_missing_prompt_model_or_key_is_one_line(args, message):
    run = run_votive("ask", *args)
    assert (run.code, run.err.count("\n"), message in run.err) == (1, 1, True), run.err


@pytest.mark.parametrize(
    ("module", "args", "extra"),
    [
        ("openai", "--model openai:m", "openai"),
        ("torch", "--model hf:some/model", "hf"),
        ("math_verify", "--model openai:m --answer math", "math"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, args, extra):
    monkeypatch.setitem(sys.modules, module, None)
    run = run_votive("ask", "Why?", *args.split())
    assert (run.code, run.err.count("\n"), f"votive[{extra}]" in run.err) == (1, 1, True), run.err
