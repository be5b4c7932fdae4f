"""Comparing the local backend's decoding with a plain, uncached forward pass."""

import random

import torch

TOLERANCE = 1e-4
# Each step's parents: rows fork, swap, go on as they are, and drop out.
_PARENTS = [[0, 0, 0], [0, 1, 2], [2, 0, 0, 1], [1, 3]]
_PER_TOKEN = {"attention_mask": 1, "token_type_ids": 0, "mm_token_type_ids": 0}


@torch.inference_mode()
def worst_error(runner, reference, inputs, *, steps=8, rounds=2, every_step=True):
    """The largest difference in any logit, over `rounds` of decoding from one prefill."""
    pick = random.Random(0)
    prefill = runner.prefill(inputs)
    errors = [_error(prefill.logits[0], reference, inputs, [])] if every_step else []
    for _ in range(rounds):
        rows, replies = runner.rows(prefill, steps), [[]]
        for step in range(steps):
            parents = _PARENTS[step] if step < len(_PARENTS) else [0, 1]
            tokens = [pick.randrange(30, 250) for _ in parents]
            replies = [[*replies[p], token] for p, token in zip(parents, tokens, strict=True)]
            logits = rows.step(parents, tokens)
            if every_step or step == steps - 1:
                pairs = zip(logits, replies, strict=True)
                errors += [_error(row, reference, inputs, reply) for row, reply in pairs]
    return torch.stack(errors).max().item()


def _error(logits, model, inputs, reply):
    inputs = {name: value.to(model.device) for name, value in inputs.items()}
    if model.config.is_encoder_decoder:
        tokens = [[model.generation_config.decoder_start_token_id, *reply]]
        inputs["decoder_input_ids"] = torch.tensor(tokens, device=model.device)
    else:
        added = torch.tensor([reply], dtype=torch.long, device=model.device)
        inputs["input_ids"] = torch.cat([inputs["input_ids"], added], dim=1)
        for name in _PER_TOKEN.keys() & inputs.keys():
            inputs[name] = torch.nn.functional.pad(
                inputs[name], (0, len(reply)), value=_PER_TOKEN[name]
            )
    return (model(**inputs, use_cache=False).logits[0, -1].cpu() - logits.cpu()).abs().max()
