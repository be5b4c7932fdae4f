"""The backend for local models. It loads a model on first use, and batches all its draws."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from votive.backends.base import Backend, BackendDescription, Batch, Draw, Request, check_price
from votive.backends.huggingface.settings import Settings, fast_paths_enabled, located
from votive.errors import ConfigError, VotiveError
from votive.sample import Usage
from votive.support.checks import require_extra
from votive.support.threads import after_fork

if TYPE_CHECKING:
    from votive.backends.base import Price
    from votive.backends.huggingface.batch import Session
    from votive.backends.huggingface.checkpoint import Checkpoint
    from votive.backends.huggingface.scheduler import Scheduler

# A draw that waits for the model to load checks this often for cancellation.
_POLL_SECONDS = 0.05
_QUESTIONS_ON_CPU = 32
_QUESTIONS_ON_ACCELERATOR = 64


@dataclass(eq=False)
class Opened:
    request: Request
    session: Session | None = None
    closed: bool = False


class HuggingFaceBackend(Backend[Opened]):
    """Runs a causal, encoder-decoder or vision-language model in this process.

    `model` is a name on the Hugging Face hub, a folder, or a transformers model, which is left as
    it is. `tokenizer` (or a processor) defaults to the model's own. Weights load on first use, on
    CUDA, else MPS, else the CPU, in a `dtype` that is fast there; "int8" is faster on some x86
    CPUs, and less exact. A prompt is computed once for all samples and rounds of its question, and
    the questions of all threads are decoded in one batch.

    Samples come from the model's whole distribution: the checkpoint's generation settings are not
    used, only `top_k`, `top_p` and `repetition_penalty` as given here. `batch_size` caps the rows
    that are decoded together, and `context_window` replaces the checkpoint's figure.
    `model_kwargs` go to `from_pretrained`, `processor_kwargs` to a vision model's processor, and
    `template_kwargs` to the chat template. With a `price`, its tokens count towards `Result.cost`.
    `constrain=False` lets the model write anything, even where only an option or JSON is wanted.

    Set the environment variable VOTIVE_HF_FAST=0 before the weights load to turn off the
    optimisations that rely on private parts of torch and transformers.
    """

    _settings: Settings
    remote = False
    # Image support is known only from the model files, so the first draw checks that.
    supports = frozenset({"images", "tools", "schema", "options"})

    def __init__(
        self,
        model: str | os.PathLike[str] | Any,
        *,
        tokenizer: Any = None,
        name: str | None = None,
        device: Any = None,
        device_map: Any = None,
        dtype: Any = None,
        batch_size: int | None = None,
        context_window: int | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        trust_remote_code: bool = False,
        model_kwargs: Mapping[str, Any] | None = None,
        processor_kwargs: Mapping[str, Any] | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        price: Price | None = None,
        constrain: bool = True,
    ) -> None:
        require_extra("hf", "HuggingFaceBackend", "torch", "transformers")
        given = locals() | {"model": located(model), "tokenizer": located(tokenizer)}
        settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
        if name is not None and not (isinstance(name, str) and name):
            raise ConfigError(f"name must be a string that is not empty, not {name!r}.")
        fast_paths_enabled()  # refuses a bad value before any weights are fetched
        self.__setstate__((name or _name_of(model), settings, check_price(price)))

    @property
    def context_window(self) -> int | None:
        return self._read().window

    @property
    def sampling(self) -> Mapping[str, object]:
        return self._settings.sampling

    def count_tokens(self, text: str) -> int:
        return self._read().count_tokens(text)

    def load(self) -> None:
        """Load the weights now, so that the first question's `timeout` need not cover that."""
        self._load()

    def questions_at_once(self) -> int:
        try:
            config = self._read().config
        except VotiveError:
            return 1  # each question reports the error
        from votive.backends.huggingface.checkpoint import best_device
        from votive.backends.huggingface.runner import may_mix

        if not (self._scheduler.runner.mixes if self._scheduler else may_mix(config)):
            return 1
        device: Any = self._settings.device or getattr(self._settings.model, "device", None)
        device = device or best_device()
        most = _QUESTIONS_ON_CPU if str(device).startswith("cpu") else _QUESTIONS_ON_ACCELERATOR
        return min(most, self._settings.batch_size or most)

    def for_recording(self) -> BackendDescription:
        settings = self._settings
        folder = str(Path(os.path.expanduser(self.name)).absolute())
        plain = not (settings.tokenizer or settings.model_kwargs or settings.trust_remote_code)
        named = plain and settings.model in (self.name, folder)
        return BackendDescription(f"hf:{self.name}" if named else None, prompt_once=True)

    def for_saving(self) -> dict[str, Any] | None:
        given = self._settings.for_saving()
        if given and self.price is not None:
            given["price"] = asdict(self.price)
        return given and {"type": "hf", "name": self.name, **given}

    def open(self, request: Request) -> Opened:
        return Opened(request)

    def draw(self, opened: Opened, draw: Draw) -> Batch:
        while not draw.cancelled():
            if self._opening.acquire(timeout=_POLL_SECONDS):
                try:
                    session = self._session(opened)
                finally:
                    if opened.closed:
                        opened.session = None
                    self._opening.release()
                return self._load().draw(session, draw)
        return Batch((), Usage())

    def close(self, opened: Opened) -> None:
        opened.closed = True
        opened.session = None

    def __getstate__(self) -> tuple[str, Settings, Price | None]:
        return self.name, self._settings.portable(), self.price

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.name, self._settings, self.price = state
        self._checkpoint: Checkpoint | None = None
        self._scheduler: Scheduler | None = None
        self._reset()
        after_fork(self, lambda backend: backend._reset())

    def _reset(self) -> None:
        """Start with no question under way. A forked process has none of their threads."""
        self._opening = threading.Lock()
        self._reading = threading.Lock()
        self._loading = threading.Lock()
        if self._scheduler is not None:
            self._scheduler = self._scheduler.after_fork()

    def __deepcopy__(self, memo: object) -> HuggingFaceBackend:
        # Frameworks copy their components freely, and each copy would load the weights again.
        return self

    def _session(self, opened: Opened) -> Session:
        if (session := opened.session) is None:
            checkpoint = self._read()
            from votive.backends.huggingface.batch import Session
            from votive.backends.huggingface.prompting import encode

            # The prompt comes first, so that a bad one is refused before any weights are fetched.
            inputs = encode(checkpoint, opened.request)
            runner = self._load().runner
            session = opened.session = Session(checkpoint, runner, opened.request, inputs)
        return session

    def _read(self) -> Checkpoint:
        with self._reading:
            if self._checkpoint is None:
                require_extra("hf", "HuggingFaceBackend", "torch", "transformers")
                from votive.backends.huggingface.checkpoint import Checkpoint

                self._checkpoint = Checkpoint(self._settings)
            return self._checkpoint

    def _load(self) -> Scheduler:
        checkpoint = self._read()
        with self._loading:
            if self._scheduler is None:
                from votive.backends.huggingface.checkpoint import load_model
                from votive.backends.huggingface.runner import Runner
                from votive.backends.huggingface.scheduler import Scheduler

                owned = isinstance(self._settings.model, str)
                runner = Runner(
                    load_model(checkpoint), owned=owned, int8=self._settings.dtype == "int8"
                )
                self._scheduler = Scheduler(checkpoint, runner)
            return self._scheduler


def _name_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model).strip()
    return str(getattr(model, "name_or_path", "") or type(model).__name__)
