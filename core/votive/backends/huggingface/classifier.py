"""Run a natural language inference (NLI) classifier, or a checker that was trained on claims.

torch is imported when a model is loaded.
"""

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

# The input that each family of checkers was trained on, as one text or a pair. Their configs do
# not tell the families apart, so their names must. In all of them, label 1 is the one to read.
_CHECKERS = {
    "lettuce": ("Summarize the following text:\n{0}\noutput:", "{1}"),
    "factcg": (
        '{0}\n\nChoose your answer: based on the paragraph above can we conclude that "{1}"?\n\n'
        "OPTIONS:\n- Yes\n- No\nI think the answer is ",
    ),
    "minicheck": ("{0}", "{1}"),
}
# Vocabularies of this size are those of multilingual models.
_MULTILINGUAL = 200_000


def checker_family(name: str) -> str | None:
    """Return the family of a trained checker, or None for an NLI model."""
    own = name.lower().rsplit("/snapshots/", 1)[0]
    return next((family for family in _CHECKERS if family in Path(own).name), None)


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
    if not checker_family(name) and not {"entailment", "contradiction"} <= set(
        _relations(labels).values()
    ):
        raise ConfigError(
            f"{name!r} is not an NLI model: it lacks the labels entailment and contradiction. "
            "A trained checker must have LettuceDetect, FactCG or MiniCheck in its name. "
            f"To have a language model judge, give 'hf:{name}' as the judge."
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
        import transformers

        from votive.backends.huggingface.checkpoint import no_progress_bar

        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.family = checker_family(name)
        # Left unsaid, transformers offers to run a folder's code, and a saved Voter may name one.
        load: dict[str, Any] = {"trust_remote_code": False}
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, **load)
        self._writes = transformers.AutoConfig.from_pretrained(name, **load).is_encoder_decoder
        self._writes &= self.family == "minicheck"
        kind: Any = transformers.AutoModelForSequenceClassification
        if self._writes:
            kind = transformers.AutoModelForSeq2SeqLM
        elif self.family == "lettuce":
            kind = transformers.AutoModelForTokenClassification
        with no_progress_bar():
            model = kind.from_pretrained(name, dtype=torch.float32, **load)
        self._model = model.eval()
        if fast_paths_enabled():
            from votive.backends.huggingface.fast.deberta import speed_up

            speed_up(model)
            if _is_fast_in_bfloat16(self._device):
                model.to(torch.bfloat16)
        model.to(self._device)
        self._relations = _relations(model.config.id2label)
        self.is_multilingual = len(self._tokenizer) >= _MULTILINGUAL
        self._running = threading.Lock()
        self.relation = lru_cache(maxsize=1024)(self._relation)

    def _relation(self, premise: str, hypothesis: str) -> Relation | None:
        """Return the relation with probability over 0.5, else neutral; None for too long a pair."""
        if (found := self.probabilities([(premise, hypothesis)])[0]) is None:
            return None
        if found.entailment > 0.5:
            return "entailment"
        return "contradiction" if found.contradiction > 0.5 else "neutral"

    def probabilities(self, pairs: Sequence[tuple[str, str]]) -> list[Probabilities | None]:
        """Score (premise, hypothesis) pairs in batches. A pair that is too long gives None."""
        import torch

        distinct = list(dict.fromkeys(pairs))
        if not distinct:
            return []
        forms = _CHECKERS.get(self.family or "", ("{0}", "{1}"))
        forms = (f"predict: {forms[0]}", forms[1]) if self._writes else forms
        texts = [[form.format(*pair) for pair in distinct] for form in forms]
        found = {}
        with self._running, torch.inference_mode():
            tokens = self._tokenizer(*texts, split_special_tokens=True, verbose=False)
            for batch in self._batches([len(ids) for ids in tokens["input_ids"]]):
                rows = {name: [values[at] for at in batch] for name, values in tokens.items()}
                padded = self._tokenizer.pad(rows, return_tensors="pt", verbose=False)
                for at, logits in zip(batch, self._logits(padded), strict=True):
                    found[distinct[at]] = self._read(logits.float().softmax(-1), tokens, at)
        return [found.get(pair) for pair in pairs]

    def _logits(self, inputs: Any) -> Any:
        inputs = inputs.to(self._device)
        if not self._writes:
            return self._model(**inputs).logits
        # It answers with the digit 0 or 1.
        digits = [self._tokenizer.encode(digit, add_special_tokens=False)[0] for digit in "01"]
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        start = ids.new_full((len(ids), 1), self._model.config.decoder_start_token_id)
        return self._model(ids, mask, decoder_input_ids=start).logits[:, 0, digits]

    def _read(self, scores: Any, tokens: Any, row: int) -> Probabilities:
        if self.family == "lettuce":
            # It gives each token of the claim its chance of being made up.
            own = [at for at, text in enumerate(tokens.sequence_ids(row)) if text == 1]
            return Probabilities(1 - max(scores[own, 1].tolist(), default=0), 0)
        if self.family:
            return Probabilities(float(scores[1]), 0)
        column = {relation: float(scores[at]) for at, relation in self._relations.items()}
        return Probabilities(column["entailment"], column["contradiction"])

    def reads(self, words: Sequence[str]) -> bool:
        """Guess if lower-case `words` are in the model's language, by how it cuts them up."""
        with self._running:
            pieces = [len(self._tokenizer.tokenize(f" {word}")) for word in words]
        return 2 * sum(count > 2 for count in pieces) <= len(pieces)

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Group the pairs that fit the model by length, so that little padding is needed."""
        longest = min(_MAX_TOKENS, self._tokenizer.model_max_length)
        waiting = sorted((n, at) for at, n in enumerate(lengths) if n <= longest)
        while waiting:
            size = _BATCH_TOKENS[self._device] // waiting[-1][0]
            yield [at for _, at in waiting[-size:]]
            del waiting[-size:]


def _is_fast_in_bfloat16(device: str) -> bool:
    """Check for bfloat16 instructions. Without them, it is several times slower on a CPU."""
    import torch

    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("amx_bf16") or capabilities.get("avx512_bf16"))


_load = lru_cache(maxsize=2)(Classifier)


def classifier(name: str) -> Classifier:
    """Load a classifier once per process, and share it among judges and threads."""
    with _loading:
        return _load(name)
