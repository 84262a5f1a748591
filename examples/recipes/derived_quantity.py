import jax

import laplax as lx

jax.config.update("jax_enable_x64", True)


def logp(x, log_dose, deaths):  # five animals at each dose, and flat priors
    eta = x["intercept"] + x["slope"] * log_dose
    return (deaths * eta - 5 * jax.nn.softplus(eta)).sum()


x0, data = {"intercept": 0, "slope": 1}, ([-0.86, -0.30, -0.05, 0.73], [0, 1, 3, 5])
ld50 = lx.marginal(logp, x0, of=lambda x: -x["intercept"] / x["slope"], args=data)
lower, upper = ld50.interval(0.95)
print(f"The log dose that kills half is between {lower:.3f} and {upper:.3f}.")
