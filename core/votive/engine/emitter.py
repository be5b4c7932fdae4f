"""Deliver one vote's events to the user's callback, the logger and OpenTelemetry.

Spans follow the GenAI conventions: one per vote, with a child per request. A program that traces
has imported OpenTelemetry itself; in any other, none is made. They hold no prompt, reply, key or
error message.
"""

from __future__ import annotations

import itertools
import logging
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from votive.backends.base import Backend, Batch, Draw
from votive.engine.model_state import ModelState
from votive.errors import BackendError
from votive.events import BackendPaused, Event, RequestSent, RoundCounted, VoteEnded
from votive.sample import Sample, Usage
from votive.support.version import VERSION

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer


logger = logging.getLogger("votive")

_vote_ids = itertools.count(1)

_PAUSES = {
    "rate_limit": "%s is rate limited. Waiting %.0f s.",
    "retry_after": "%s failed, and asks for a pause. Waiting %.0f s.",
    "outage": "%s has been failing for %.0f s. The job is paused, and goes on when it answers.",
}


class Emitter:
    def __init__(self, on_event: Callable[[Event], object] | None, question_id: str | None) -> None:
        self._on_event = on_event
        self._ids = (next(_vote_ids), question_id)
        self.trace = VoteTrace()

    def paused(self, model: str, reason: str, seconds: float) -> None:
        logger.warning(_PAUSES[reason], model, seconds)
        self.emit(BackendPaused, model=model, reason=reason, seconds=seconds)

    def emit(self, kind: type[Event], /, **fields: Any) -> None:
        if kind is VoteEnded:
            self.trace.end(fields)
        level = logging.DEBUG if kind in (RequestSent, RoundCounted) else logging.INFO
        if self._on_event is None and not logger.isEnabledFor(level):
            return
        event = kind(*self._ids, **fields)
        logger.log(level, "%r", event, extra={"event": event})
        if self._on_event is not None:
            try:
                self._on_event(event)
            except Exception:  # a faulty callback must not lose the samples that were paid for
                logger.exception("on_event raised an exception; the vote goes on.")


_SWITCH = "VOTIVE_TRACING"
_USAGE_NAMES = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}


class RequestSpan:
    def __init__(
        self, span: Span | None = None, price: Callable[[Usage], float | None] = lambda _: None
    ) -> None:
        self._span, self._price = span, price

    def current(self) -> AbstractContextManager[object]:
        """Make this the parent of any span that the provider's client starts."""
        if self._span is None:
            return nullcontext()
        from opentelemetry.trace import use_span

        # An error's message may quote the prompt.
        return use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, outcome: Batch | Exception | None) -> None:
        if self._span is None:
            return
        if isinstance(outcome, Batch):
            _end(self._span, self._of_batch(outcome), None if outcome.samples else "corrected")
        elif isinstance(outcome, BackendError):
            kind = str(outcome.status or outcome.cause or type(outcome).__name__)
            _end(self._span, self._of_usage(outcome.usage or Usage()), kind)
        else:
            _end(self._span, {}, "cancelled" if outcome is None else type(outcome).__name__)

    def _of_batch(self, batch: Batch) -> dict[str, Any]:
        return self._of_usage(batch.usage) | {
            "gen_ai.response.model": batch.response_model,
            "gen_ai.response.id": batch.response_id,
            "gen_ai.response.finish_reasons": list(map(_finish_reason, batch.samples)),
        }

    def _of_usage(self, usage: Usage) -> dict[str, Any]:
        counts = {
            f"gen_ai.usage.{_USAGE_NAMES[n]}": getattr(usage, n) or None for n in _USAGE_NAMES
        }
        return counts | {"votive.cost": self._price(usage) if usage.total_tokens else None}


class VoteTrace:
    """The spans of one vote. There are none until `begin` is called."""

    def __init__(self) -> None:
        self._open: tuple[Tracer, Span] | None = None

    def begin(self, fields: Mapping[str, Any]) -> None:
        if "opentelemetry.trace" not in sys.modules or os.environ.get(_SWITCH) in ("0", "false"):
            return
        from opentelemetry.trace import get_tracer

        tracer = get_tracer("votive", VERSION)
        operation = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "vote"}
        span = tracer.start_span("invoke_workflow vote", attributes=operation | _own(fields))
        if span.is_recording():
            self._open = tracer, span

    def request(
        self,
        state: ModelState,
        draw: Draw,
        attempt: int,
        price: Callable[[Backend[Any], Usage], float | None],
    ) -> RequestSpan:
        if self._open is None:
            return RequestSpan()
        from opentelemetry.trace import SpanKind, set_span_in_context

        (tracer, vote), backend, request = self._open, state.backend, state.request
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": backend.provider or "unknown",
            "gen_ai.request.model": backend.name,
            "gen_ai.request.temperature": float(draw.temperature),
            "gen_ai.request.seed": draw.seed,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.choice.count": draw.n,
            **_own({"purpose": request.purpose, "attempt": attempt}),
        }
        kind = SpanKind.CLIENT if backend.remote else SpanKind.INTERNAL
        parent = set_span_in_context(vote)
        span = tracer.start_span(f"chat {backend.name}", parent, kind, _known(attributes))
        return RequestSpan(span, partial(price, backend))

    def end(self, fields: Mapping[str, Any]) -> None:
        """End the vote's span with the fields of its VoteEnded event."""
        if self._open is not None:
            own = {k: v for k, v in fields.items() if k not in ("seconds", "usage", "error")}
            # Not as gen_ai.usage, which a dashboard would add to that of the requests.
            totals = fields["usage"].model_dump()
            own |= {f"usage.{name}": count for name, count in totals.items()}
            if (confidence := fields.get("confidence")) is not None:
                # A unanimous refusal has a high confidence, which is no credit to the answers.
                own["confidence"] = score = 0.0 if fields["abstain_reason"] else confidence
                evaluation = {
                    "gen_ai.evaluation.name": "confidence",
                    "gen_ai.evaluation.score.value": score,
                    "gen_ai.evaluation.score.label": fields["abstain_reason"] or "answered",
                    **_own({name: fields[name] for name in ("kind", "calibrated")}),
                }
                self._open[1].add_event("gen_ai.evaluation.result", evaluation)
            _end(self._open[1], _own(own), fields.get("error"))


def _end(span: Span, attributes: Mapping[str, Any], error: str | None) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attributes(_known({**attributes, "error.type": error}))
    if error is not None:
        span.set_status(StatusCode.ERROR)
    span.end()


def _own(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {f"votive.{name}": value for name, value in _known(fields).items()}


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _finish_reason(sample: Sample[Any]) -> str:
    usual = "length" if sample.cut_off else "tool_calls" if sample.tool_calls else "stop"
    return sample.finish_reason or usual
