"""Build a recommended Voter, or the Python code for it."""

from __future__ import annotations

import re

import votive
from votive.analysis.comparing.contenders import Contender
from votive.analysis.comparing.strategy_runs import StrategyRun
from votive.errors import ConfigError
from votive.storage.answer_spec import answer_code, answer_import, describe_answer
from votive.storage.grading import answer_type
from votive.storage.recording import Recording
from votive.voter import Voter, config_of

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""


def recommended_voter(evaluated: Voter, recording: Recording, setup: Contender) -> Voter:
    """Give the evaluated Voter the chosen setup. Its calibration was for another, and goes."""
    backends = dict(zip(config_of(evaluated).names, evaluated.models, strict=True))
    if missing := [name for name in setup.models if name not in backends]:
        raise ConfigError(
            f"The recommendation uses {missing[0]!r}, but this Voter has {list(backends)}. Give "
            "the Voter that was evaluated."
        )
    # A questions file may have given the options.
    first, *others = map(answer_type, recording.examples.values())
    specs = (describe_answer(answer) for answer in (evaluated.answer, *others))
    own, shared = next(specs), describe_answer(first)
    from_file = own != shared and all(spec == shared for spec in specs)
    return evaluated.replace(
        models=[backends[name] for name in setup.models],
        strategy=setup.strategy,
        reasoning=setup.reasoning,
        calibration=None,
        min_confidence=None,
        **({"answer": first} if from_file else {}),
    )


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
    arguments += [f"{name}={settings[name]!a}" for name in ("system", "task") if settings.get(name)]
    if examples := settings.get("examples"):
        pairs = "".join(f"        {tuple(pair)!a},\n" for pair in examples)
        arguments += [f"examples=[\n{pairs}    ]"]
    code = "voter = Voter(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    called = re.findall(r"(\w+)\(", re.sub(_STRING, "", code))
    names = sorted(set(called).intersection(votive.__all__))
    return f"from votive import {', '.join(names)}\n{imports}\n{remarks}{code}"
