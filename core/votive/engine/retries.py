"""Decide whether a failed request is sent again.

Someone is waiting for a single question, so it fails soon. A bulk job would rather finish late
than lose questions, so it waits through outages and long rate limits.
"""

from __future__ import annotations

import time
from dataclasses import replace

from votive.engine.limits import Limits
from votive.engine.model_state import Call, ModelState
from votive.engine.traffic import traffic_of
from votive.errors import BackendError

LONGEST_JOB_WAIT = 3600.0
_LONGEST_WAIT = 120.0
_LONGEST_JOB_REFUSALS = 600.0
_MOST_REFUSALS = 12
_LEAST_JOB_RETRIES = 5
_WAITS_TO_GIVE_UP = 5


def is_rate_limit(error: BackendError, state: ModelState) -> bool:
    return error.retryable and error.status == 429 and state.backend.remote


def can_wait(seconds: float, limits: Limits) -> bool:
    if limits.in_job:
        return seconds <= LONGEST_JOB_WAIT
    left = limits.seconds_left()
    return seconds <= _LONGEST_WAIT and (not left or seconds < left)


def waits_for_outage(state: ModelState, limits: Limits) -> bool:
    """Tell if this request would wait through an outage. An ensemble goes on without the model."""
    if not (limits.in_job and state.backend.remote and state.backend.retries):
        return False
    others = (traffic_of(model).health for model in limits.models if model is not state.backend)
    return state.backend not in limits.models or all(h.failing or h.rejected for h in others)


def retry(call: Call, error: BackendError, limits: Limits, delay: float) -> Call | None:
    """Return the call to make after a retryable error, if any. This may take the model down."""
    state = call.state
    if error.cause == "timeout" and call.n == 1 and state.usage.requests:
        # The model does answer, so this reply was long. Asking again would favour short ones.
        return None
    if not can_wait(error.retry_after or 0, limits):
        # The next round would ignore the server's Retry-After.
        _give_up(state, error, stop_job=limits.in_job)
    elif is_rate_limit(error, state):
        if not _refused_too_long(call, error, limits):
            return replace(call, delay=0.0, refusals=call.refusals + 1)
        _give_up(state, error, stop_job=limits.in_job)
    elif waits_for_outage(state, limits):
        return _retry_in_job(call, error, limits, delay)
    elif call.attempt < state.retries and can_wait(delay, limits):
        return replace(call, delay=delay, attempt=call.attempt + 1)
    return None


def _retry_in_job(call: Call, error: BackendError, limits: Limits, delay: float) -> Call | None:
    state, now = call.state, time.monotonic()
    with state.traffic.lock:
        health = state.traffic.health
        if paused := health.paused(limits.question, now):
            delay = 0.0
        if paused and call.answers_seen == health.answers:
            return replace(call, delay=delay)
        # Of thousands of requests to a flaky server, a few fail `retries` times by chance.
        most = max(2 * state.retries, _LEAST_JOB_RETRIES) if health.may_recover(now) else 0
        if call.attempt < (most or state.retries):
            return replace(call, delay=delay, attempt=call.attempt + 1, answers_seen=health.answers)
        if health.hopeless(now):
            _give_up(state, error, stop_job=True)
    return None


def _refused_too_long(call: Call, error: BackendError, limits: Limits) -> bool:
    pacer, now = call.state.traffic.pacer, time.monotonic()
    seconds = now - max(pacer.refusing_since or now, limits.started)
    if limits.in_job:
        return seconds > _LONGEST_JOB_REFUSALS and pacer.waits_in_a_row >= _WAITS_TO_GIVE_UP
    stated = error.retry_after is not None
    return seconds > _LONGEST_WAIT or (stated and call.refusals >= _MOST_REFUSALS)


def _give_up(state: ModelState, error: BackendError, *, stop_job: bool) -> None:
    state.down = True
    if stop_job:
        error.cause = "unavailable"
