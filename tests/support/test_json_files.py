import json
import os
from pathlib import Path

import pytest

from votive import Calibration, VotiveError, WeightedVote

CALIBRATION = Path(__file__).parents[1] / "confidence" / "calibration_v1.json"
WEIGHTS = Path(__file__).parents[1] / "strategies" / "weights_v1.json"
BOTH = pytest.mark.parametrize(
    ("kind", "fixture"), [(Calibration, CALIBRATION), (WeightedVote, WEIGHTS)]
)


def edited(fixture, folder, **changes):
    path = folder / "edited.json"
    path.write_text(json.dumps(json.loads(fixture.read_text()) | changes))
    return path


@BOTH
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(kind, fixture, encoding, tmp_path):
    path = tmp_path / "windows.json"
    path.write_text(fixture.read_text(), encoding=encoding, newline="\r\n")
    assert kind.load(path) == kind.load(fixture)


@BOTH
def test_an_unknown_field_is_ignored(kind, fixture, tmp_path):
    assert kind.load(edited(fixture, tmp_path, note="mine")) == kind.load(fixture)


@BOTH
def test_a_newer_version_asks_for_an_upgrade(kind, fixture, tmp_path):
    with pytest.raises(VotiveError, match=r"version 9.*Upgrade votive"):
        kind.load(edited(fixture, tmp_path, format_version=9))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "damaged or is not JSON"),
        (CALIBRATION.read_bytes()[:100], "damaged or is not JSON"),
        (CALIBRATION.read_bytes() * 2, "more text follows"),
        (b"[" * 100_000, "damaged or is not JSON"),
        (b"[1, 2]", "holds something else"),
        (WEIGHTS.read_bytes(), "has the format 'votive-weights'"),
        (b'{"format": "votive-recording"}\n{}\n', "has the format 'votive-recording'"),
        (b"\x80\x04\x95\x00\x00\x00", "not utf-8 text|not JSON"),
    ],
    ids=["empty", "cut", "twice", "deep", "list", "weights", "recording", "pickle"],
)
def test_a_file_that_is_no_calibration_is_named(content, words, tmp_path):
    (tmp_path / "c.json").write_bytes(content)
    with pytest.raises(VotiveError, match=rf"c\.json.*({words})"):
        Calibration.load(tmp_path / "c.json")


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (Calibration, {"format_version": "one"}),
        (Calibration, {"curve": {"intercept": float("nan"), "slope": 1}}),
        (Calibration, {"curve": {"intercept": 0, "slope": -1}}),
        (Calibration, {"levels": []}),
        (Calibration, {"levels": [{"lead": 0.5, "right": 0, "wrong": 0}]}),
        (Calibration, {"levels": [{"lead": 0.5, "right": 9, "wrong": 1}] * 2}),
        (Calibration, {"questions": 0}),
        (WeightedVote, {"weights": {"m": -1}}),
        (WeightedVote, {"samples": None}),
        (WeightedVote, {"stop": {"window": 5}}),
    ],
)
def test_impossible_values_are_damage(kind, changes, tmp_path):
    with pytest.raises(VotiveError, match="is damaged"):
        kind.load(edited(CALIBRATION if kind is Calibration else WEIGHTS, tmp_path, **changes))


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "w.json"
    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(VotiveError, match="No space left"):
        WeightedVote({"m": 1}).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", ["missing/w.json", "."])
def test_a_path_that_cannot_be_written_is_an_error(name, tmp_path):
    with pytest.raises(VotiveError, match="Cannot write the weights file"):
        WeightedVote({"m": 1}).save(tmp_path / name)


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(mode=0o600)
    link.symlink_to(real)
    WeightedVote({"m": 1}).save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert WeightedVote.load(real).weights == {"m": 1}


def test_something_that_is_no_path_is_an_error():
    with pytest.raises(VotiveError, match="must be a path"):
        Calibration.load(None)
    with pytest.raises(VotiveError, match="must be a path"):
        WeightedVote({"m": 1}).save(3)
