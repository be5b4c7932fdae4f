"""Make tests/released/data by running release 0.1.0. From the repository's root:

    git worktree add ../release 6f00e6c
    R=../release
    PYTHONPATH=$R/core:$R/integrations/langchain:$R/integrations/llama_index \\
        .venv/bin/python -m tests.released.make

Run it only to add a case. If a test here fails, it is today's code that has to change.
"""

import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import votive
from tests.released import pickles, program, recordings, surface
from tests.released.outcomes import DATA
from tests.support.openai_server import OpenAIServer

RELEASE = Path(votive.__file__).resolve().parents[2]


def write(name, entries):
    """Write a JSON object with one line for each entry."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (DATA / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def make_files():
    result = program.voters()["cascade"]().ask(pickles.QUESTION)
    (DATA / "result.json").write_text(result.model_dump_json() + "\n", "utf-8")
    program.calibration().save(DATA / "calibration.json")
    program.weights().save(DATA / "weights.json")
    outcomes = {}
    for name in recordings.NAMES:
        path = DATA / f"recording-{name}.jsonl"
        path.unlink(missing_ok=True)
        with OpenAIServer(recordings.reply(name)) as server:
            outcomes[name] = recordings.run(name, server.url, path)
    write("recordings.json", outcomes)


def make_pickles():
    with OpenAIServer("Answer: 6") as server, tempfile.TemporaryDirectory() as folder:
        places = {"url": server.url, "folder": pickles.save_tiny_model(folder)}
        values = pickles.values()
        files = {f"value/{name}": pickles.dumps(value, places) for name, value in values.items()}
        write("values.json", pickles.described(values))
        components = pickles.components()
        files |= {f"component/{name}": pickles.dumps(c, places) for name, c in components.items()}
        write("components.json", pickles.used(components))
        outcomes = {}
        for name, build in pickles.voters(places).items():
            voter = build()
            for state in ("fresh", "used"):
                files[f"{state}/{name}"] = data = pickles.dumps(voter, places)
                outcomes[f"{state}/{name}"] = pickles.outcome(name, pickles.loads(data, places))
                voter.ask(pickles.QUESTION)
        write("voters.json", outcomes)
    private = [folder, str(RELEASE), os.getcwd(), str(Path.home()), "127.0.0.1", pickles.KEY]
    with zipfile.ZipFile(pickles.ARCHIVE, "w") as archive:
        for name, data in files.items():
            assert not [text for text in private if text.encode() in data], name
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def main():
    if not (RELEASE / "core/votive/polling/gate.py").exists():
        sys.exit(f"votive comes from {RELEASE}, which is not release 0.1.0.\n\n{__doc__}")
    os.environ["OPENAI_API_KEY"] = pickles.KEY
    DATA.mkdir(exist_ok=True)
    write("names.json", surface.names((RELEASE / "docs/api.md").read_text("utf-8")))
    write("commands.json", surface.commands())
    write("program.json", {step.__name__: step() for step in program.STEPS})
    make_files()
    make_pickles()


if __name__ == "__main__":
    main()
