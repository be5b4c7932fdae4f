"""Make tests/released/data/VERSION by running that release. From the repository's root:

    git worktree add ../release 037b534  # 0.2.0; or 6f00e6c, which is 0.1.0
    R=../release
    PYTHONPATH=$R/core:$R/integrations/langchain:$R/integrations/llama_index \\
        .venv/bin/python -m tests.released.make

Run it only to add a case: it never replaces a stored file. It also notes what the release does with
each file. If a test on a stored file fails, it is today's code that has to change.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import votive
from tests.released import files, program, recordings, sheets, surface
from tests.released.outcomes import DATA, LATEST

RELEASE = Path(votive.__file__).resolve().parents[2]
VERSION = votive.__version__
FOLDER = DATA / VERSION


def judge(prompt):
    """Reply to a judge's prompt, in the form that these releases ask for."""
    if claims := re.findall(r'(?m)^Claim (C\d+): (".*)$', prompt):
        passages = re.findall(r"(?m)^Passage (P\d+)", prompt)
        return "\n".join(
            json.dumps({"claim": label, "verdict": "supported", "sources": passages})
            if "30 days" in text
            else json.dumps({"claim": label, "verdict": "absent"})
            for label, text in claims
        )
    if replies := re.findall(r'(?m)^(R\d{3,}): (".*)$', prompt):
        found = {"quote": recordings.UNREADABLE, "answer": "6"}
        return json.dumps({label: found if found["quote"] in t else None for label, t in replies})
    groups = {}
    for label, text in re.findall(r'(?m)^(\w\d\d): (".*)$', prompt):
        groups.setdefault("Seine" in text or text, []).append(label)
    return json.dumps(list(groups.values()))


def write(name, entries):
    """Write a JSON object with one line for each entry."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def make_files(scratch):
    for name in files.NAMES[VERSION]:
        if not (FOLDER / name).exists():
            files.write(name, FOLDER / name, judge)
        yield name, files.use(name, FOLDER / name)
    for name in recordings.NAMES[VERSION]:
        path = FOLDER / recordings.file_name(name)
        if not path.exists():
            recordings.run(name, path, judge)
        outcome, drawn = recordings.run(name, shutil.copy(path, scratch), judge)
        assert not drawn, name
        yield path.name, outcome
    for kind in sheets.KINDS.get(VERSION, ()):
        job = FOLDER / sheets.folder_name(kind)
        if not job.exists():
            sheets.write(job, kind)
        yield job.name, sheets.use(shutil.copytree(job, scratch / job.name), kind)


def main():
    if Path(__file__).resolve().parents[2] == RELEASE:
        sys.exit(f"votive comes from this checkout, and not from a release.\n\n{__doc__}")
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write("outcomes.json", dict(make_files(Path(scratch))))
    # The latest release kept all the names of those before it.
    if VERSION == LATEST:
        reference = "".join(p.read_text("utf-8") for p in (RELEASE / "docs/api").glob("*.md"))
        write("names.json", surface.names(reference))
        write("commands.json", surface.commands())
        write("program.json", {step.__name__: step() for step in program.STEPS})


if __name__ == "__main__":
    main()
