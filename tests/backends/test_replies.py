from enum import Enum

import pytest

from votive.adapters import make_sample, read_finish_reason
from votive.backends.replies import is_token_limit


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        ({"finish_reason": Enum("FinishReason", ["STOP", "SAFETY"]).SAFETY}, "SAFETY"),
        ({"stopReason": "guardrail_intervened"}, "guardrail_intervened"),
        ({"stop_reason": "pause_turn", "normalized_finish_reason": "stop"}, "pause_turn"),
        ({"status": "incomplete", "incomplete_details": {"reason": "length"}}, "length"),
        ({"status": "failed"}, "failed"),
        ({"status": "succeeded"}, None),
        ({"prompt_feedback": {"block_reason": "BLOCKLIST"}}, "BLOCKLIST"),
        ({"prompt_feedback": {"block_reason": 0}, "finish_reason": "STOP"}, "STOP"),
        (None, None),
    ],
)
def test_the_finish_reason_is_found_where_each_provider_puts_it(raw, reason):
    assert read_finish_reason(raw) == reason


def test_only_a_limit_on_tokens_is_a_token_limit():
    assert all(map(is_token_limit, [None, "length", "FinishReason.MAX_TOKENS", "maxTokens"]))
    assert not any(map(is_token_limit, ["repetition", "content_filter", "stop", "brand_new"]))


def test_a_stop_sequence_does_not_clear_a_block():
    sample = make_sample("Blocked. END", "SAFETY", stop=["END"])
    assert (sample.refused, sample.finish_reason) == (True, "SAFETY")
