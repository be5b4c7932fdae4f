import base64
import dataclasses
import json
import random
import re
from statistics import fmean

import pytest

from tests.support.quiz import add_letters, recording_of, row_of
from votive import AdaptiveTemperature, MajorityVote
from votive.analysis import dependency, diagnose, replay, write_report

STARTS = [tenths / 10 for tenths in range(1, 11)]


@pytest.fixture(scope="module")
def sweep():
    rng, recording = random.Random(0), recording_of(m=[""] * 8)
    for number in range(8):
        for start in STARTS:
            add_letters(recording, number, "m", start, rng.choices("AB", [number + 1, 4], k=20))
    return recording


@pytest.mark.parametrize("threshold_n", ["drawn", "budget"])
def test_mean_and_max_over_the_starts_equal_the_voters(sweep, threshold_n):
    found = diagnose(sweep, threshold_n=threshold_n)
    assert [row["samples"] for row in found.adaptive.rows] == [10, 20]
    kinds = {
        "fixed": [MajorityVote(20, start) for start in STARTS],
        "adaptive": [AdaptiveTemperature(20, start, threshold_n=threshold_n) for start in STARTS],
    }
    row = row_of(found.adaptive, samples=20)
    for kind, strategies in kinds.items():
        scores = [fmean(replay(sweep, strategy).correct) for strategy in strategies]
        assert [r[kind] for r in found.by_start.rows if r["samples"] == 20] == scores
        assert (row[f"mean_{kind}"], row[f"max_{kind}"]) == pytest.approx(
            (fmean(scores), max(scores))
        )
    bands = found.by_difficulty.rows
    assert sum(band["questions"] * band["gain"] for band in bands) / 8 == pytest.approx(row["gain"])
    assert bands[0]["mean_fixed"] < bands[-1]["mean_fixed"]


def test_the_moves_of_the_temperature_equal_the_voters(sweep):
    results = replay(sweep, AdaptiveTemperature(20, 0.5)).results
    cooled = [result.rounds[-1].temperature < 0.5 for result in results]
    row = row_of(diagnose(sweep).moves, samples=20, start=0.5)
    assert 0 < row["cooled"] == fmean(cooled) < 1
    assert row["warmed"] + row["held"] + row["cooled"] == 1
    runs = [sweep.runs[id].values() for id, moved in zip(sweep.runs, cooled, strict=True) if moved]
    wrong = ["B" in held.sample.text for own in runs for run in own for held in run.values()]
    assert row["cooled_difficulty"] == pytest.approx(fmean(wrong))


def test_a_missing_difficulty_gives_no_nan(sweep):
    part = sweep.only(["0", "1"])
    part.examples = {
        id: dataclasses.replace(example, columns={"level": level})
        for (id, example), level in zip(part.examples.items(), [1, float("nan")], strict=True)
    }
    assert json.dumps(diagnose(part, by="level").moves.rows, allow_nan=False)


def test_each_temperature_has_its_convergence_and_margin():
    recording = recording_of(m=["BBBAA" + "A" * 10])
    add_letters(recording, 0, "m", 0.2, "A" * 15)
    rows = diagnose(recording).by_temperature.rows
    found = [(row["temperature"], row["converges_at"], row["margin"]) for row in rows]
    assert found == [(0.2, 10, 1), (0.7, 15, 0.6)]


def test_each_dataset_counts_once_in_the_average():
    recording = recording_of(a=["AA", "AA", "AA", "BB"], b=["AA", "AA", "BB", "BB"])
    for (id, example), name in zip(list(recording.examples.items()), "xxxy", strict=True):
        recording.examples[id] = dataclasses.replace(example, columns={"set": name})
    found = diagnose(recording, by="set")
    best = {row["dataset"]: row["best_model"] for row in found.by_dataset.rows}
    assert best == {"x": 1, "y": 0, "average": 0.5}
    assert row_of(found.dependency_by_dataset, dataset="x", model="b")["rho"] == pytest.approx(1)


def test_without_all_the_starts_there_is_no_sweep():
    assert not diagnose(recording_of(m=["AAAABBBBAA"])).adaptive.rows


def test_dependency_by_sample_count_uses_the_first_samples():
    rng = random.Random(0)
    rows = [rng.choices("ABC", [rng.random(), 0.3, 0.1], k=10) for _ in range(30)]
    found = diagnose(recording_of(m=rows)).dependency_by_samples
    assert [row["samples"] for row in found.rows] == [2, 4, 8, 10]
    expected = dependency([row[:4] for row in rows], ["A"] * 30)
    row = row_of(found, samples=4)
    assert (row["nmi"], row["rho"]) == pytest.approx((expected.nmi, expected.rho))


def test_pairs_of_models_show_who_makes_the_same_errors():
    recording = recording_of(
        a=["AA", "AA", "BB", "BB"], twin=["AA", "AA", "BB", "CC"], other=["BB", "AA", "AA", ".."]
    )
    keys = ("same_answer", "both_wrong", "same_error", "correlation")
    pairs = diagnose(recording).model_pairs
    assert [row_of(pairs, model="a", other="twin")[key] for key in keys] == [0.75, 0.5, 0.5, 1]
    assert [row_of(pairs, model="a", other="other")[key] for key in keys] == [0.25, 0.25, 0, 0]


def test_the_report_names_models_in_legends_and_ids_in_split_questions(tmp_path):
    recording = recording_of(first=["AAAB", "BBCA"] * 2, second=["AAAA", "AACB"] * 2)
    write_report(recording, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.search(r"<summary>\s*<small>id <bdi>1</bdi>", page)
    data = re.search(r'base64,([^"]*)" alt="Plot: Error against the share answered', page)[1]
    legend = re.findall(r"<!-- \d+: (.*) -->", base64.b64decode(data).decode())
    assert len(set(legend)) == len(legend) > 1
    assert all(re.search(" · (first|second|all)$", label) for label in legend)
