"""Holds what all the draws of one question share on one model."""

from __future__ import annotations

from typing import Any

from votive.backends.base import Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.constraints import Constraint, constraint_for
from votive.backends.huggingface.grammars import Unsupported
from votive.backends.huggingface.prompting import Inputs
from votive.backends.huggingface.replies import Replies
from votive.backends.huggingface.runner import Runner
from votive.backends.huggingface.scoring import label_probabilities
from votive.backends.huggingface.settings import DEFAULT_MAX_TOKENS
from votive.sample import Caveat, Sample


class Session:
    def __init__(
        self, checkpoint: Checkpoint, runner: Runner, request: Request, inputs: Inputs
    ) -> None:
        self._checkpoint, self.request, self.inputs = checkpoint, request, inputs
        self.prompt: Any = None
        """The model's state after the prompt. The scheduler sets it, and may drop it again."""
        self.may_borrow = True
        """Whether its prompt may begin with keys and values that another question computed."""
        self.has_borrowed = False
        tokens: list[int] = inputs["input_ids"][0].tolist()
        self.length = self._unbilled = len(tokens)
        self.before_reply = [] if checkpoint.config.is_encoder_decoder else tokens
        limit = request.max_tokens or DEFAULT_MAX_TOKENS
        if checkpoint.window is not None:
            limit = min(limit, checkpoint.window - (len(self.before_reply) or 1))
        self.steps = 1 if request.options else limit
        self.group = runner.group(self.length, self.steps)
        self.replies = Replies(checkpoint, runner.model, self.before_reply, request, limit)
        self.constraint: Constraint | None = None
        self.warnings: list[Caveat] = []
        try:
            self.constraint = constraint_for(checkpoint, request, self.replies)
        except Unsupported as reason:
            message = f"The replies of {checkpoint.label} are not constrained, as {reason}."
            self.warnings.append(Caveat(code="not_constrained", message=message))

    def bill(self) -> int:
        """Return the prompt's length the first time, and 0 after that."""
        tokens, self._unbilled = self._unbilled, 0
        return tokens

    def score(self) -> Sample[Any]:
        scores = label_probabilities(self._checkpoint, self.prompt.logits[0], self.request.options)
        text = max(scores, key=scores.__getitem__) if scores else ""
        return Sample(text=text, probabilities=scores, temperature=1.0, output_tokens=0)
