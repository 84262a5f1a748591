"""Timing that survives a noisy machine."""

import time

import jax
import numpy as np

AGREEMENT = 1e-5


def race(contenders, rounds=7, most_seconds=np.inf):
    """Each function's result, and its median time. They take turns, so noise hits all alike."""
    results = {name: jax.block_until_ready(run()) for name, run in contenders.items()}
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            for _ in range(10 * (sum(seconds[name]) < most_seconds)):
                start = time.perf_counter()
                jax.block_until_ready(run())
                seconds[name].append(time.perf_counter() - start)
                if seconds[name][-1] > 0.03:
                    break
    return results, {name: float(np.median(times)) for name, times in seconds.items()}


def check_agreement(ours, theirs, what):
    gap = np.max(np.abs(np.asarray(ours) - np.asarray(theirs)))
    if not gap < AGREEMENT:
        raise SystemExit(f"{what}: the log values differ by {gap:.1e}")


def header(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ms(seconds):
    decimals = int(np.clip(-1 - np.floor(np.log10(seconds)), 0, 4))  # three significant figures
    return f"{seconds * 1e3:,.{decimals}f} ms"


def times(ratio):
    return f"{ratio:,.{1 if ratio < 20 else 0}f}x"
