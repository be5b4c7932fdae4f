"""Serve the module and class names of earlier releases, which pickles and programs still hold.

A pickle finds a class by importing the module that it stood in when the pickle was made. When you
move a module, or rename a class or function that a pickle may name, add a line to a table here.
Nothing is imported until an old name is asked for.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_SYNTHESIZER = "llama_index.response_synthesizers.votive"

# A module that no longer exists, and the module that took its place.
MODULES = {
    "votive.analysis.best_of_n": "votive.analysis.comparing.best_of_n",
    "votive.analysis.cautions": "votive.analysis.comparing.notes",
    "votive.analysis.comparison": "votive.analysis.comparing.comparison",
    "votive.analysis.counting": "votive.analysis.stats.counting",
    "votive.analysis.dependence": "votive.analysis.stats.dependence",
    "votive.analysis.diagnosis": "votive.analysis.diagnosing.diagnosis",
    "votive.analysis.evaluation": "votive.analysis.collecting.evaluation",
    "votive.analysis.intervals": "votive.analysis.stats.intervals",
    "votive.analysis.lineup": "votive.analysis.comparing.contenders",
    "votive.analysis.planning": "votive.analysis.collecting.planning",
    "votive.analysis.plots": "votive.analysis.report.plots",
    "votive.analysis.question_rows": "votive.analysis.datasets.question_rows",
    "votive.analysis.questions": "votive.analysis.datasets.questions",
    "votive.analysis.recommendation": "votive.analysis.comparing.recommendation",
    "votive.analysis.sampling": "votive.analysis.diagnosing.sampling",
    "votive.analysis.splits": "votive.analysis.diagnosing.disagreements",
    "votive.analysis.standing": "votive.analysis.comparing.metrics",
    "votive.analysis.study": "votive.analysis.comparing.graded_recording",
    "votive.analysis.tables": "votive.analysis.stats.tables",
    "votive.analysis.trials": "votive.analysis.comparing.strategy_runs",
    "votive.analysis.voter_code": "votive.analysis.comparing.voter_code",
    "votive.answers.doubt": "votive.parsing.refusals",
    "votive.answers.final": "votive.parsing.final_answer",
    "votive.answers.markers": "votive.parsing.markers",
    "votive.answers.markup": "votive.parsing.markup",
    "votive.answers.math.classes": "votive.answers.math.grouping",
    "votive.answers.mentions": "votive.answers.choice.mentions",
    "votive.answers.numerals": "votive.parsing.numerals",
    "votive.answers.objects": "votive.parsing.json_objects",
    "votive.answers.options": "votive.answers.choice.options",
    "votive.answers.picking": "votive.answers.choice.reader",
    "votive.answers.semantic.classes": "votive.answers.semantic.grouping",
    "votive.answers.semantic.facts": "votive.answers.semantic.contradictions",
    "votive.answers.thinking": "votive.parsing.thinking",
    "votive.backends.client_errors": "votive.errors.client",
    "votive.backends.huggingface.lean_layer": "votive.backends.huggingface.fast.decode_layer",
    "votive.backends.huggingface.network": "votive.backends.huggingface.runner",
    "votive.backends.huggingface.pictures": "votive.backends.huggingface.images",
    "votive.backends.huggingface.products": "votive.backends.huggingface.fast.matmul",
    "votive.backends.huggingface.replica": "votive.backends.huggingface.fast.replica",
    "votive.backends.huggingface.rows": "votive.backends.huggingface.decoding",
    "votive.backends.huggingface.shared_prompt": "votive.backends.huggingface.fast.shared_prompt",
    "votive.backends.openai.dialect": "votive.backends.parameters",
    "votive.backends.redaction": "votive.errors.redaction",
    "votive.backends.replay": "votive.storage.replay_backend",
    "votive.confidence.recorded": "votive.analysis.comparing.fitting",
    "votive.images": "votive.support.images",
    "votive.many": "votive.engine.bulk",
    "votive.polling": "votive.engine",
    "votive.polling.asynchronous": "votive.engine.asynchronous",
    "votive.polling.blocking": "votive.engine.blocking",
    "votive.polling.caveats": "votive.engine.warnings",
    "votive.polling.dispatch": "votive.engine.dispatch",
    "votive.polling.gate": "votive.engine.semaphore",
    "votive.polling.line": "votive.engine.model_state",
    "votive.polling.outcome": "votive.engine.result_builder",
    "votive.polling.poll": "votive.engine.loop",
    "votive.prompt": "votive.question",
    "votive.storage.lines": "votive.storage.file_format",
    "votive.storage.replaying": "votive.analysis.comparing.replay",
    "votive.storage.store": "votive.storage.recording",
    "votive.storage.taping": "votive.storage.recording_backend",
    "votive.scalars": "votive.support.scalars",
    "votive.settings": "votive.engine.config",
    "votive.stored": "votive.support.json_files",
    "votive.surrogates": "votive.support.surrogates",
    "votive.textfile": "votive.support.text_files",
    "votive.threads": "votive.support.threads",
    f"{_SYNTHESIZER}.backend": "llama_index.votive.backend",
    f"{_SYNTHESIZER}.credentials": "llama_index.votive.credentials",
    f"{_SYNTHESIZER}.messages": "llama_index.votive.messages",
    f"{_SYNTHESIZER}.metadata": "llama_index.votive.metadata",
    f"{_SYNTHESIZER}.packing": "llama_index.votive.packing",
    f"{_SYNTHESIZER}.passages": "llama_index.votive.passages",
    f"{_SYNTHESIZER}.placeholder": "llama_index.votive.placeholder",
    f"{_SYNTHESIZER}.sampling": "llama_index.votive.sampling",
    f"{_SYNTHESIZER}.template": "llama_index.votive.template",
    f"{_SYNTHESIZER}.tracing": "llama_index.votive.tracing",
    f"{_SYNTHESIZER}.voters": "llama_index.votive.voters",
}

# For an old module, whether it still exists or not: a name that it held, and its full name today.
NAMES = {
    "votive.backends.openai.dialect": {"Dialect": "votive.backends.parameters.ParameterSupport"},
    "votive.polling.gate": {"Gate": "votive.engine.semaphore.Semaphore"},
    "votive.storage.store": {
        "Bill": "votive.storage.recording.RequestUsage",
        "Cell": "votive.storage.recording.SampleKey",
        "Take": "votive.storage.recording.RecordedSample",
    },
}


def install() -> None:
    """Make the old names importable in this process."""
    if _Importer not in sys.meta_path:
        # It goes first so that it sees the modules that still exist but have lost a name.
        sys.meta_path.insert(0, _Importer)
    for name in NAMES.keys() & sys.modules.keys():
        _serve_old_names(sys.modules[name])


def with_new_names(state: dict[str, Any], **new_names: str) -> dict[str, Any]:
    """Rename a pickle's attributes, for use in `__setstate__`. Each keyword is an old name."""
    return {new_names.get(name, name): value for name, value in state.items()}


class _Importer:
    """Find and load the modules in the tables, and leave every other import to Python."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any = cls
        if name in MODULES:
            is_package = any(other.startswith(f"{name}.") for other in MODULES)
            return ModuleSpec(name, loader, is_package=is_package)
        if name in NAMES and (spec := PathFinder.find_spec(name, path, target)):
            spec.loader, spec.loader_state = loader, spec.loader
            return spec
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        spec = module.__spec__
        if spec and (real_loader := spec.loader_state):
            spec.loader = module.__loader__ = real_loader
            real_loader.exec_module(module)
        _serve_old_names(module)


def _serve_old_names(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", partial(_look_up, module.__name__))


def _look_up(module: str, name: str) -> Any:
    if name in NAMES.get(module, ()):
        home, _, new_name = NAMES[module][name].rpartition(".")
        return getattr(import_module(home), new_name)
    # Tools that scan sys.modules probe for names such as __file__, which must import nothing.
    if module in MODULES and not name.startswith("__"):
        return getattr(import_module(MODULES[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
