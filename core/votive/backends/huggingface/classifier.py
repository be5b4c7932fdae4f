"""Run a natural language inference (NLI) classifier. torch is imported when one is loaded."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from votive.backends.huggingface.settings import fast_paths_enabled
from votive.errors import ConfigError

Relation = Literal["entailment", "neutral", "contradiction"]

_MAX_TOKENS = 512
_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
_loading = threading.Lock()


class Probabilities(NamedTuple):
    entailment: float
    contradiction: float


def check_model(name: str) -> None:
    """Raise ConfigError if the model is missing or is not an NLI model. Only its config is read."""
    try:
        config = Path(name, "config.json") if Path(name).is_dir() else _hub_config(name)
        labels = json.loads(config.read_bytes()).get("id2label") or {}
    except Exception as error:
        raise ConfigError(
            f"Cannot open the entailment model {name!r}: {str(error).strip():.200}\n"
            "Give the name of an NLI model on the Hugging Face Hub, or its folder."
        ) from error
    if not {"entailment", "contradiction"} <= set(_relations(labels).values()):
        raise ConfigError(
            f"{name!r} is not an NLI model: it lacks the labels entailment and contradiction. "
            f"To have a language model judge, write Semantic('hf:{name}')."
        )


def _hub_config(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, "config.json")
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, "config.json"))


def _relations(labels: Mapping[Any, str]) -> dict[int, Relation]:
    known: dict[str, Relation] = {"entail": "entailment", "contra": "contradiction"}
    return {int(at): known.get(str(label)[:6].lower(), "neutral") for at, label in labels.items()}


class Classifier:
    def __init__(self, name: str) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        from votive.backends.huggingface.checkpoint import no_progress_bar

        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        # Left unsaid, transformers offers to run a folder's code, and a saved Voter may name one.
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        with no_progress_bar():
            model = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False
            )
        self._model = model.eval()
        if fast_paths_enabled():
            from votive.backends.huggingface.fast.deberta import speed_up

            speed_up(model)
            if _is_fast_in_bfloat16(self._device):
                model.to(torch.bfloat16)
        model.to(self._device)
        self._relations = _relations(model.config.id2label)
        self._running = threading.Lock()
        self.relation = lru_cache(maxsize=1024)(self._relation)

    def _relation(self, premise: str, hypothesis: str) -> Relation | None:
        """Return the relation with probability over 0.5, else neutral; None for too long a pair."""
        import torch

        with self._running, torch.inference_mode():
            tokens = self._tokenizer(
                premise, hypothesis, return_tensors="pt", split_special_tokens=True, verbose=False
            )
            if tokens["input_ids"].shape[1] > min(_MAX_TOKENS, self._tokenizer.model_max_length):
                return None
            chance, label = (
                self._model(**tokens.to(self._device)).logits[0].float().softmax(-1).max(-1)
            )
        return self._relations[int(label)] if chance > 0.5 else "neutral"

    def probabilities(self, pairs: Sequence[tuple[str, str]]) -> list[Probabilities | None]:
        """Score (premise, hypothesis) pairs in batches. A pair that is too long gives None."""
        import torch

        distinct = list(dict.fromkeys(pairs))
        if not distinct:
            return []
        column = {relation: at for at, relation in self._relations.items()}
        columns = [column["entailment"], column["contradiction"]]
        found = {}
        with self._running, torch.inference_mode():
            tokens = self._tokenizer(
                *map(list, zip(*distinct, strict=True)), split_special_tokens=True, verbose=False
            )
            for batch in self._batches([len(ids) for ids in tokens["input_ids"]]):
                rows = {name: [values[at] for at in batch] for name, values in tokens.items()}
                padded = self._tokenizer.pad(rows, return_tensors="pt", verbose=False)
                scores = self._model(**padded.to(self._device)).logits.float().softmax(-1)
                for at, row in zip(batch, scores[:, columns].tolist(), strict=True):
                    found[distinct[at]] = Probabilities(*row)
        return [found.get(pair) for pair in pairs]

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Group the pairs that fit the model by length, so that little padding is needed."""
        longest = min(_MAX_TOKENS, self._tokenizer.model_max_length)
        waiting = sorted((n, at) for at, n in enumerate(lengths) if n <= longest)
        while waiting:
            size = _BATCH_TOKENS[self._device] // waiting[-1][0]
            yield [at for _, at in waiting[-size:]]
            del waiting[-size:]


def _is_fast_in_bfloat16(device: str) -> bool:
    """Check for matrix units. Without them, half precision is several times slower on a CPU."""
    import torch

    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("amx_bf16"))


_load = lru_cache(maxsize=2)(Classifier)


def classifier(name: str) -> Classifier:
    """Load a classifier once per process, and share it among judges and threads."""
    with _loading:
        return _load(name)
