"""The peer in JAX: what a user writes without laplax."""

import jax
import jax.numpy as jnp


def log_laplace(logp, start):
    """Laplace's formula, by Newton's method with step halving."""
    gradient, hessian = jax.grad(logp), jax.hessian(logp)
    tolerance, rounding = (1e-8, 1e-10) if jax.config.jax_enable_x64 else (1e-3, 1e-2)

    def unfinished(state):
        _, change, steps = state
        return (change > tolerance) & (steps < 100)

    def newton_step(state):
        x, _, steps = state
        value, slope = logp(x), gradient(x)
        step = jnp.linalg.solve(-hessian(x), slope)
        step = jnp.where(step @ slope < 0, -step, step)  # go uphill where logp is convex

        def too_long(size):
            return ~(logp(x + size * step) >= value - rounding) & (size > 1e-10)

        size = jax.lax.while_loop(too_long, lambda size: size / 2, 1.0)
        return x + size * step, jnp.max(jnp.abs(step)), steps + 1

    mode, _, _ = jax.lax.while_loop(unfinished, newton_step, (start, jnp.inf, 0))
    _, log_det = jnp.linalg.slogdet(-hessian(mode))
    return logp(mode) + 0.5 * mode.size * jnp.log(2 * jnp.pi) - 0.5 * log_det


def marginal(logp, at, start, *args):
    """The log marginal of the first coordinate at each point of `at`."""

    def at_one(point):
        return log_laplace(lambda rest: logp(jnp.append(point, rest), *args), start[1:])

    return jax.vmap(at_one)(at)


def convolution(logf, logg, at, positive):
    """The log convolution at each point, in logit(y / z) if the summands are positive."""

    def at_one(z):
        def on_the_line(y):
            return logf(y[0]) + logg(z - y[0])

        def in_logits(u):
            share = jax.nn.sigmoid(u[0])
            y, rest = z * share, z * (1 - share)
            return logf(y) + logg(rest) + jnp.log(y * rest / z)

        # Off centre, since the centre is a minimum for equal summands in their tail.
        if positive:
            return log_laplace(in_logits, jnp.array([0.5]))
        return log_laplace(on_the_line, jnp.array([0.45 * z]))

    return jax.vmap(at_one)(at)
