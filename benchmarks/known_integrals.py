"""Seeded integrals with closed forms, in any dimension. The tests use them too.

Every problem of one dimension is the same program with other data, so it compiles once.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

DIMENSIONS = (1, 2, 3, 5, 10, 30, 100)


def _regression(y, a, b):
    """The last entry is a log variance, which scales all the others."""
    shape = a[0] + y.size / 2
    return -shape * y[-1] - (jnp.sum(y[:-1] ** 2) / 2 + a[0]) * jnp.exp(-y[-1])


# name: the log density, and the log of its integral
FAMILIES = {
    "gamma": (
        lambda y, a, b: jnp.sum(a * y - a * jnp.exp(y)),
        lambda a, b: np.sum(special.gammaln(a) - a * np.log(a)),
    ),
    "beta": (
        lambda y, a, b: jnp.sum(a * y - (a + b) * jax.nn.softplus(y)),
        lambda a, b: np.sum(special.betaln(a, b)),
    ),
    "Dirichlet": (
        lambda y, a, b: a @ y - (jnp.sum(a) + b[0]) * jax.nn.logsumexp(jnp.append(y, 0)),
        lambda a, b: np.sum(special.gammaln([*a, b[0]])) - special.gammaln(np.sum(a) + b[0]),
    ),
    "independent t": (
        lambda y, a, b: -jnp.sum((a + 1) * jnp.log1p(y**2)),
        lambda a, b: np.sum(special.betaln(0.5, a + 0.5)),
    ),
    "multivariate t": (
        lambda y, a, b: -(a[0] + y.size) * jnp.log1p(y @ y),
        lambda a, b: (
            a.size / 2 * np.log(np.pi)
            + special.gammaln(a[0] + a.size / 2)
            - special.gammaln(a[0] + a.size)
        ),
    ),
    "hyperbolic": (
        lambda y, a, b: jnp.sum(jnp.sqrt(b) * y - a * jnp.cosh(y)),
        lambda a, b: np.sum(np.log(2 * special.kve(np.sqrt(b), a)) - a),
    ),
    "regression": (
        _regression,
        lambda a, b: (
            (a.size - 1) / 2 * np.log(2 * np.pi)
            + special.gammaln(a[0] + 0.5)
            - (a[0] + 0.5) * np.log(a[0])
        ),
    ),
}


def logp(x, family, mixing, centre, a, b):
    branches = [log_density for log_density, _ in FAMILIES.values()]
    return jax.lax.switch(family, branches, mixing @ (x - centre), a, b)


def problems(size, count, seed=0):
    """Yields the family's name, the `args` of `logp`, and the exact log integral."""
    rng = np.random.default_rng([seed, size])
    for i in range(count):
        family = i % len(FAMILIES)
        name, (_, exact) = list(FAMILIES.items())[family]
        # From about two observations' worth of information in each dimension to two hundred.
        a, b = 10 ** rng.uniform(0.3, 2.3) * 2 ** rng.uniform(-1, 1, (2, size))
        mixing = np.diag(10 ** rng.uniform(-1, 1, size))
        if rng.random() < 0.7:
            mixing = np.linalg.qr(rng.normal(size=(size, size)))[0] @ mixing
        centre = np.linalg.solve(mixing, rng.normal(size=size) / 2)
        args = np.array(family), mixing, centre, a, b
        yield name, args, exact(a, b) - np.linalg.slogdet(mixing)[1]
