import jax
import jax.numpy as jnp

import laplax as lx

jax.config.update("jax_enable_x64", True)


def logp(rate, counts):  # Poisson counts, and a unit exponential prior
    return jnp.sum(counts * jnp.log(rate) - rate) - rate


def interval(counts):
    return lx.marginal(logp, 1.0, of=0, args=(counts,), support=lx.positive).interval(0.95)


counts = jax.random.poisson(jax.random.key(0), 3.0, (10_000, 20))
lower, upper = jax.vmap(interval)(counts)
print(f"{jnp.mean((lower < 3) & (upper > 3)):.1%} of the intervals hold the true rate.")
