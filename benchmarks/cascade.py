"""A cascade from a small model to a large one, against the large one alone."""

import numpy as np

from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import data_parser, load_pool
from votive import Cascade, Lead, MajorityVote
from votive.analysis import replay

LARGE = "Qwen3-30B-A3B-Thinking-2507"
CASCADES = (Cascade(), Cascade(stop=Lead(4)), Cascade(min_share=0.75), Cascade(min_share=1))
# The pool, the small model, the shuffles, and the cascades. The defaults were chosen on the first.
CASES = (
    ("aime2025", "Qwen3-4B", 60, CASCADES),
    ("aime2024", "Qwen3-4B", 60, (CASCADES[0], CASCADES[-1])),
    ("gpqa_diamond", "NVIDIA-Nemotron-Nano-9B-v2", 8, CASCADES[:1]),
    ("math500", "NVIDIA-Nemotron-Nano-9B-v2", 3, CASCADES[:1]),
)


def measure(pool, strategy, models, draws):
    """Each question's mean (right, went up, the first model's samples, the last's)."""
    runs = [
        [
            (
                100 * right,
                100 * (r.models[-1].samples > 0),
                r.models[0].samples,
                r.models[-1].samples,
            )
            for r, right in zip(*replay(pool, strategy, models=models, seed=seed), strict=True)
        ]
        for seed in range(draws)
    ]
    return np.mean(runs, axis=0)


def main(data):
    rows = []
    for name, small, draws, cascades in CASES:
        pool = load_pool(data, name)
        alone = [measure(pool, MajorityVote(8), [model], draws)[:, 0] for model in (small, LARGE)]
        for cascade in cascades:
            figures = measure(pool, cascade, [small, LARGE], draws)
            right, up, cheap, dear = figures.mean(0)
            rows.append(
                (
                    name,
                    f"`{cascade.describe()}`",
                    *(f"{accuracy:.1f}" for accuracy in (alone[0].mean(), alone[1].mean(), right)),
                    mean_with_interval([figures[:, 0] - alone[1]]),
                    f"{up:.0f}%",
                    f"{cheap:.1f} + {dear:.1f}",
                )
            )
    header = ("pool", "cascade", "small", "large", "accuracy", "against large", "up", "samples")
    print_table(header, rows)


if __name__ == "__main__":
    main(data_parser(__doc__).parse_args().data)
