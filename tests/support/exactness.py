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
    [prefill] = prefilled(runner, [inputs], steps)
    errors = [_error(prefill.logits[0], reference, inputs, [])] if every_step else []
    # A few replies each get a copy of a short prompt, and many share it.
    for expected in (1000, 4)[:rounds]:
        rows, replies = runner.rows(prefill, steps, expected), [[]]
        for step in range(steps):
            parents = _PARENTS[step] if step < len(_PARENTS) else [0, 1]
            tokens = [pick.randrange(30, 250) for _ in parents]
            replies = [[*replies[p], token] for p, token in zip(parents, tokens, strict=True)]
            logits = rows.step(
                parents if step else [prefill] * len(parents),
                torch.tensor(tokens, device=runner.device),
            )
            if every_step or step == steps - 1:
                pairs = zip(logits, replies, strict=True)
                errors += [_error(row, reference, inputs, reply) for row, reply in pairs]
    return torch.stack(errors).max().item()


@torch.inference_mode()
def worst_mixed_error(runner, reference, questions, *, steps=8):
    """The same for one batch, which two `questions` join at first and one more at each step.

    Each has three rows, then forks one and drops one. The first leaves before the end.
    """
    pick, errors, waiting = random.Random(0), [], list(questions)
    rows, live = None, []
    for step in range(steps):
        joining = [waiting.pop(0) for _ in range(min(len(waiting), 1 if step else 2))]
        prompts = prefilled(runner, joining, steps)
        rows = rows or runner.rows(prompts[0], steps, 6)
        going = [
            (row, inputs, reply)
            for row, (inputs, reply) in enumerate(live)
            if not (inputs is questions[0] and step >= steps - 2)
        ]
        if going:
            going[pick.randrange(len(going))] = pick.choice(going)
        for inputs, prompt in zip(joining, prompts, strict=True):
            errors.append(_error(prompt.logits[0], reference, inputs, []))
            going += [(prompt, inputs, [])] * 3
        pick.shuffle(going)
        live = [(inputs, [*reply, pick.randrange(30, 250)]) for _, inputs, reply in going]
        tokens = torch.tensor([reply[-1] for _, reply in live], device=runner.device)
        logits = rows.step([parent for parent, _, _ in going], tokens)
    # A row's last logits depend on all that went before.
    errors += [_error(row, reference, *own) for row, own in zip(logits, live, strict=True)]
    return torch.stack(errors).max().item()


def prefilled(runner, questions, steps):
    prompts = [runner.open(inputs, steps) for inputs in questions]
    while unread := [prompt for prompt in prompts if prompt.logits is None]:
        runner.batched.prefill(unread)
    return prompts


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
