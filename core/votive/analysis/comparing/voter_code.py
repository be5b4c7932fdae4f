"""Generate the Python code that builds a recommended Voter."""

from __future__ import annotations

import re

import votive
from votive.analysis.comparing.strategy_runs import StrategyRun
from votive.recording.answer_spec import answer_code, answer_import
from votive.recording.grading import answer_type
from votive.recording.recording import Recording


def voter_code(recording: Recording, run: StrategyRun) -> str:
    assert run.strategy is not None
    settings = recording.settings
    specs = dict(zip(recording.models, settings.get("specs", ()), strict=False))
    models, remarks = [], ""
    for name in run.models:
        if spec := specs.get(name):
            models.append(ascii(spec))
        else:
            index = recording.models.index(name)
            models.append("model" if len(recording.models) == 1 else f"models[{index}]")
            remarks += f"# {models[-1]} is your backend for {name!a}.\n"
    if settings.get("own_server") and any(model.startswith("'openai:") for model in models):
        remarks += "# Set OPENAI_BASE_URL to the server that you evaluated.\n"
    answers = {answer_code(a, settings): a for a in map(answer_type, recording.examples.values())}
    arguments = [models[0] if len(models) == 1 else f"[{', '.join(models)}]"]
    imports = ""
    if len(answers) == 1:
        ((expression, answer),) = answers.items()
        arguments.append(f"answer={expression}")
        imports = answer_import(answer)
    else:
        remarks += "# Give each question its own answer type: voter.ask(prompt, answer=...)\n"
    arguments += [f"strategy={run.strategy.describe()}"]
    arguments += ["reasoning=False"] * (not run.reasoning)
    if isinstance(max_tokens := settings.get("max_tokens"), int):
        arguments += [f"max_tokens={max_tokens}"]
    code = "voter = Voter(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    names = sorted(set(re.findall(r"(\w+)\(", code)).intersection(votive.__all__))
    return f"from votive import {', '.join(names)}\n{imports}\n{remarks}{code}"
