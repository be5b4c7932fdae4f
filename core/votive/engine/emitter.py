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
from typing import TYPE_CHECKING, Any, NamedTuple

from votive.backends.base import Backend, Batch, Draw, Request
from votive.errors import BackendError
from votive.events import BackendPaused, Event, RequestSent, RoundCounted, VoteEnded
from votive.sample import Sample, Usage
from votive.support.version import VERSION

if TYPE_CHECKING:
    from opentelemetry.trace import Span

logger = logging.getLogger("votive")

_vote_ids = itertools.count(1)

_PAUSES = {
    "rate_limit": "%s is rate limited. Waiting %.0f s.",
    "retry_after": "%s failed, and asks for a pause. Waiting %.0f s.",
    "outage": "%s has been failing for %.0f s. The job is paused, and goes on when it answers.",
}
_USAGE_NAMES = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}


class Emitter:
    """There are no spans until `begin` is called."""

    def __init__(self, on_event: Callable[[Event], object] | None, question_id: str | None) -> None:
        self._on_event = on_event
        self.vote_id, self.question_id = next(_vote_ids), question_id
        self._span: Span | None = None

    def emit(self, kind: type[Event], /, *values: Any, **fields: Any) -> None:
        level = logging.DEBUG if kind in (RequestSent, RoundCounted) else logging.INFO
        if self._on_event is None and not logger.isEnabledFor(level):
            return
        event = kind(self.vote_id, self.question_id, *values, **fields)
        logger.log(level, "%r", event, extra={"event": event})
        if self._on_event is not None:
            try:
                self._on_event(event)
            except Exception:  # a faulty callback must not lose the samples that were paid for
                logger.exception("on_event raised an exception; the vote goes on.")

    def paused(self, model: str, reason: str, seconds: float) -> None:
        logger.warning(_PAUSES[reason], model, seconds)
        self.emit(BackendPaused, model, reason, seconds)

    def begin(self, strategy: str) -> None:
        trace = sys.modules.get("opentelemetry.trace")
        if trace is None or os.environ.get("VOTIVE_TRACING") in ("0", "false"):
            return
        from opentelemetry.trace import get_tracer  # waits if another thread is still importing it

        self._tracer = get_tracer("votive", VERSION)
        operation = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "vote"}
        own = _own(strategy=strategy, question_id=self.question_id)
        span = self._tracer.start_span("invoke_workflow vote", attributes=operation | own)
        self._span = span if span.is_recording() else None

    def request(
        self, backend: Backend[Any], request: Request, draw: Draw, attempt: int
    ) -> RequestSpan:
        if self._span is None:
            return RequestSpan()
        from opentelemetry.trace import SpanKind, set_span_in_context

        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": backend.provider or "unknown",
            "gen_ai.request.model": backend.name,
            "gen_ai.request.temperature": float(draw.temperature),
            "gen_ai.request.seed": draw.seed,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.choice.count": draw.n,
            **_own(purpose=request.purpose, attempt=attempt),
        }
        kind = SpanKind.CLIENT if backend.remote else SpanKind.INTERNAL
        name, parent = f"chat {backend.name}", set_span_in_context(self._span)
        return RequestSpan(self._tracer.start_span(name, parent, kind, _known(attributes)))

    def end(self, seconds: float, usage: Usage, error: str | None = None, **fields: Any) -> None:
        """End the vote's span, and send the VoteEnded event that has these fields."""
        if self._span is not None:
            # Not as gen_ai.usage, which a dashboard would add to that of the requests.
            own = fields | {f"usage.{name}": count for name, count in usage.model_dump().items()}
            if (confidence := fields.get("confidence")) is not None:
                # A unanimous refusal has a high confidence, which is no credit to the answers.
                own["confidence"] = score = 0.0 if fields["abstain_reason"] else confidence
                evaluation = {
                    "gen_ai.evaluation.name": "confidence",
                    "gen_ai.evaluation.score.value": score,
                    "gen_ai.evaluation.score.label": fields["abstain_reason"] or "answered",
                    **_own(kind=fields["kind"], calibrated=fields["calibrated"]),
                }
                self._span.add_event("gen_ai.evaluation.result", evaluation)
            _end(self._span, _own(**own), error)
        self.emit(VoteEnded, seconds, usage, error, **fields)


class RequestSpan(NamedTuple):
    span: Span | None = None

    def current(self) -> AbstractContextManager[object]:
        """Make this the parent of any span that the provider's client starts."""
        if self.span is None:
            return nullcontext()
        from opentelemetry.trace import use_span

        # An error's message may quote the prompt.
        return use_span(self.span, record_exception=False, set_status_on_exception=False)

    def end(self, outcome: object, price: Callable[[Usage], float | None]) -> None:
        if self.span is None:
            return
        attributes: dict[str, Any] = {}
        usage = Usage()
        error: str | None = "cancelled" if outcome is None else type(outcome).__name__
        if isinstance(outcome, BackendError):
            usage, error = outcome.usage or usage, str(outcome.status or outcome.cause or error)
        elif isinstance(outcome, Batch):
            usage, error = outcome.usage, None if outcome.samples else "corrected"
            attributes = {
                "gen_ai.response.model": outcome.response_model,
                "gen_ai.response.id": outcome.response_id,
                "gen_ai.response.finish_reasons": list(map(_finish_reason, outcome.samples)),
            }
        attributes |= {name: getattr(usage, own) or None for own, name in _USAGE_NAMES.items()}
        _end(self.span, attributes | _own(cost=price(usage) if usage.total_tokens else None), error)


def _end(span: Span, attributes: Mapping[str, Any], error: str | None) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attributes(_known({**attributes, "error.type": error}))
    if error is not None:
        span.set_status(StatusCode.ERROR)
    span.end()


def _own(**fields: Any) -> dict[str, Any]:
    return {f"votive.{name}": value for name, value in _known(fields).items()}


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _finish_reason(sample: Sample[Any]) -> str:
    usual = "length" if sample.cut_off else "tool_calls" if sample.tool_calls else "stop"
    return sample.finish_reason or usual
