"""Estimate what labelling a table will take, without sending or writing anything."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from votive.analysis.collecting.planning import SampleNeeds
from votive.analysis.collecting.pricing import assumed_reply_tokens
from votive.analysis.comparing.contenders import Contender
from votive.engine.config import Config
from votive.engine.model_state import rough_tokens
from votive.errors import ConfigError
from votive.labelling.source import Source
from votive.question import Question
from votive.sample import Usage
from votive.storage.journal import read_index
from votive.storage.settings import check_same, settings_of


@dataclass(frozen=True)
class Estimate:
    rows: int
    blank: int
    repeated: int
    recorded: int
    """The number of distinct texts that have samples in the recording."""
    to_ask: int
    samples: tuple[int, int]
    """The fewest and the most samples that those will draw."""
    prompt_tokens: int
    reply_tokens: int
    dollars: tuple[float, float] | None
    """From the fewest samples in one request each, to the most in a request per sample."""
    first_prompt: list[dict[str, str]]


@contextmanager
def naming_new_recording() -> Iterator[None]:
    """Add the flags that would help to the error about a recording with other settings."""
    try:
        yield
    except ConfigError as error:
        if "record to a new file" not in str(error):
            raise
        raise ConfigError(f"{str(error).rstrip('.')}, with --record FILE or another -o.") from None


def estimate(config: Config, source: Source, asked: Mapping[str, str], record: Path) -> Estimate:
    index = read_index(record) if record.is_file() else None
    if index is not None and index.has_samples:
        check_same(index.reader.recording.settings, settings_of(config), record)
    left = [text for id, text in asked.items() if not (index and index.has_begun(id))]
    first = next(iter(source.texts.values()))
    messages = config.checked_request(Question(first)).messages
    shared = sum(rough_tokens(message.content) for message in messages) - rough_tokens(first)
    prompt = shared + sum(map(rough_tokens, left)) // max(len(left), 1)
    reply = assumed_reply_tokens(config, config.reasoning)
    named = zip(config.names, config.models, strict=True)
    scorers = [name for name, model in named if "options" in model.supports]
    contender = Contender(config.strategy, config.names, config.reasoning)
    sure, more, _ = SampleNeeds([contender], scorers if config.answer.labels else ()).beyond({})
    least, most = sure.total(), sure.total() + more

    def prices(samples: int) -> list[float]:
        usage = Usage(requests=1, input_tokens=prompt, output_tokens=samples * reply)
        return [p for model in config.models if (p := config.price(model, usage)) is not None]

    dollars = None
    if len(prices(1)) == len(config.models):
        dollars = len(left) * min(prices(least)), len(left) * most * max(prices(1))
    blank = source.ids.count(None)
    return Estimate(
        rows=len(source.ids),
        blank=blank,
        repeated=len(source.ids) - blank - len(source.texts),
        recorded=len(asked) - len(left),
        to_ask=len(left),
        samples=(least * len(left), most * len(left)),
        prompt_tokens=prompt,
        reply_tokens=reply,
        dollars=dollars,
        first_prompt=[{"role": message.role, "content": message.content} for message in messages],
    )
