"""Classify the reasons that providers give for ending a reply.

Only a listed reason counts as an ordinary stop. Any other, such as "repetition" or one that a
provider adds later, marks the reply as cut off, so that it never votes as a finished answer.
"""

from __future__ import annotations

import re
from typing import Literal

FinishKind = Literal["stop", "token_limit", "refused", "failed", "unknown"]

# Reasons are compared without case or separators: MAX_TOKENS, max_tokens and maxTokens are one.
_REASONS: dict[FinishKind, str] = {
    "stop": """
        stop stopped stop_sequence stop_sequences stop_word stop_token stop_criterion end end_turn
        end_of_turn end_of_text end_of_sequence eos eos_token eot complete completed finish finished
        done normal success tool_calls tool_call tool_use function_call function_calls""",
    "token_limit": """
        length limit max_tokens max_token max_output_tokens max_new_tokens max_completion_tokens
        max_length token_limit model_length context_length context_length_exceeded
        model_context_window_exceeded error_limit""",
    "refused": """
        refusal refused content_filter content_filtered content_moderation filtered safety
        image_safety recitation image_recitation blocked blocklist blacklist prohibited_content
        image_prohibited_content spii language sensitive guardrail guardrail_intervened model_armor
        error_toxic""",
    "failed": """
        error network_error server_error engine_error abort aborted cancelled canceled failed
        timeout insufficient_system_resource""",
}


def _key(reason: str) -> str:
    return re.sub(r"[\s_-]", "", reason.rpartition(".")[2].lower())


_KINDS = {_key(reason): kind for kind, reasons in _REASONS.items() for reason in reasons.split()}


def finish_kind(reason: str | None) -> FinishKind:
    """Classify a finish reason. A provider that gives none is taken to have stopped normally."""
    return _KINDS.get(_key(reason), "unknown") if reason else "stop"


def is_token_limit(reason: str | None) -> bool:
    """Return whether a cut-off reply hit a token or context limit. None counts as one."""
    return reason is None or finish_kind(reason) == "token_limit"
