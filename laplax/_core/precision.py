"""Tolerances follow the working precision, which the user sets with `jax_enable_x64`."""

import jax.numpy as jnp


def epsilon() -> float:
    return float(jnp.finfo(jnp.result_type(float)).eps)


def by_precision(double: float, single: float) -> float:
    return double if epsilon() < 1e-10 else single
