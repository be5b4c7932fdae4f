import json
import shutil

import pytest

from tests.released import files, recordings, sheets
from tests.released.outcomes import DATA, assert_holds, stored
from tests.support import judges


def cases(names):
    return [(version, name) for version in names for name in names[version]]


def judge(prompt):
    return judges.verdict(prompt, lambda text: "Seine" in text or text)


@pytest.mark.parametrize(("version", "name"), cases(files.NAMES))
def test_a_saved_file_opens_whole(version, name, tmp_path):
    released = stored(name, version)
    del released["format_version"]
    assert_holds(files.saved_again(name, DATA / version / name, tmp_path / name), released)


@pytest.mark.parametrize(("version", "name"), cases(files.NAMES))
def test_a_saved_file_does_what_it_did(version, name):
    assert_holds(files.use(name, DATA / version / name), stored("outcomes.json", version)[name])


@pytest.mark.parametrize(("version", "name"), cases(recordings.NAMES))
def test_a_recording_resumes_without_drawing_a_sample(version, name, tmp_path):
    original = DATA / version / recordings.file_name(name)
    path = tmp_path / original.name
    shutil.copy(original, path)
    votes, drawn = recordings.run(name, path, judge)
    assert drawn == 0
    assert recordings.samples_in(path) == recordings.samples_in(original) > 0
    released = stored("outcomes.json", version)[original.name]
    if name in ("default-claims", "reader"):
        # These votes rest on a judge, which is asked again whenever its prompt has changed.
        released = [{} for _ in released]
    elif name in recordings.DEFAULTS:
        released = [{"answer": vote["answer"]} for vote in released]
    assert_holds(votes, released)


@pytest.mark.parametrize("version", recordings.NAMES)
def test_an_unfinished_recording_pays_only_for_what_it_lacks(version, tmp_path):
    name = recordings.file_name("openai")
    *kept, last = (DATA / version / name).read_bytes().splitlines(keepends=True)
    path = tmp_path / name
    path.write_bytes(b"".join(kept))
    votes, drawn = recordings.run("openai", path, judge)
    assert drawn == len(json.loads(last)["samples"])
    assert_holds(votes, stored("outcomes.json", version)[name])


@pytest.mark.parametrize(("version", "kind"), cases(sheets.KINDS))
def test_a_review_sheet_calibrates_and_corrects_the_labels(version, kind, tmp_path):
    name = sheets.folder_name(kind)
    outcome = sheets.use(shutil.copytree(DATA / version / name, tmp_path / name), kind)
    assert outcome["requests"] == 0
    assert outcome["labels"] == ["Billing" if n % 5 or n == 30 else "Login" for n in range(1, 31)]
    assert_holds(outcome, stored("outcomes.json", version)[name])
