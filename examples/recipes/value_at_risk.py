import jax
import numpyro.distributions as dist

import laplax as lx

jax.config.update("jax_enable_x64", True)


def value_at_risk(p):  # of the sum of two independent losses, at 99.5%
    losses = dist.LogNormal(p["mu"], p["sigma"]), dist.Gamma(3.0, 1 / p["scale"])
    return lx.convolve(*losses).ppf(0.995)


value, gradient = jax.value_and_grad(value_at_risk)({"mu": 1.0, "sigma": 0.8, "scale": 2.0})
print(f"{value:.2f}, with slopes", *(f"{name} {slope:.2f}" for name, slope in gradient.items()))
