"""`laplax.log_det`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import add_at
from laplax._hessians.panels import Pattern, log_determinant
from laplax._hessians.sparse import check_square
from laplax._results.base import as_floats


def log_det(matrices: Any, weights: Any = None) -> Array:
    """The log determinant of a sparse precision matrix, `sum(w * A for A, w in zip(...))`.

    A proper spatial prior needs it. It works under `jit`, `vmap` and `grad`, and inside `logp`.

    Args:
        matrices: A symmetric SciPy sparse matrix, or a list of them.
        weights: One for each matrix: a number, or an array with one for each stored entry, in the
            order of `A.tocoo()`. By default, 1.

    Returns:
        A number, which is NaN unless the sum is symmetric and positive definite.

    Examples:
        A conditional autoregression on three sites in a row, with precision `tau * (D - a * W)`:

        >>> from scipy import sparse
        >>> W = sparse.csr_array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
        >>> D, tau, a = sparse.diags_array([1.0, 2.0, 1.0]), 2.0, 0.5
        >>> print(f"{jnp.exp(lx.log_det([D, W], [tau, -tau * a])):.1f}")
        12.0
    """
    from scipy import sparse  # slow to import

    if not isinstance(matrices, list | tuple):
        matrices, weights = [matrices], None if weights is None else [weights]
    weights = [1.0] * len(matrices) if weights is None else weights
    if not matrices or not hasattr(weights, "__len__") or len(weights) != len(matrices):
        raise ValueError(f"log_det needs one weight for each of its {len(matrices)} matrices.")
    terms = [sparse.coo_array(check_square(matrix, "Each matrix")) for matrix in matrices]
    if len({term.shape for term in terms}) > 1:
        raise ValueError(f"The matrices must have one shape, not {[term.shape for term in terms]}.")
    rows, columns = np.hstack([term.coords for term in terms])
    pattern = Pattern.of(sparse.coo_array((np.ones(rows.size), (rows, columns)), terms[0].shape))

    values = []
    for term, weight in zip(terms, weights, strict=True):
        weight = as_floats(weight, "Each weight")
        if weight.shape not in ((), (term.nnz,)):
            raise ValueError(
                f"A weight must be one number or {term.nnz:,}, not of shape {weight.shape}."
            )
        values.append(weight * as_floats(term.data, "Each matrix"))
    count = pattern.rows.size
    targets = pattern.find(rows, columns) + count * (rows < columns)
    lower, upper = add_at(jnp.zeros(2 * count), targets, jnp.concatenate(values)).reshape(2, -1)
    return log_determinant(pattern, lower, upper)
