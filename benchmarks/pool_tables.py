"""Tables of means over pools, with intervals that resample by question."""

import numpy as np

RESAMPLES = 2000


def mean_with_interval(pools):
    """The mean of the pools and its 95% interval, as text. A pool is one value per question."""
    rng = np.random.default_rng(0)
    means = np.mean([rng.choice(pool, (RESAMPLES, len(pool))).mean(1) for pool in pools], axis=0)
    low, high = np.percentile(means, [2.5, 97.5])
    return f"{np.mean([np.mean(pool) for pool in pools]):.2f} ({low:.2f} to {high:.2f})"


def print_table(header, rows):
    """Print Markdown, as the pages under docs/benchmarks hold it."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
