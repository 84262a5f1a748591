import jax
import pandas as pd

import laplax as lx

jax.config.update("jax_enable_x64", True)


def logp(u, theta, rows):  # binomial counts, with an intercept for each of 15 herds
    eta = theta["period"][rows["period"] - 1] + u[rows["herd"] - 1]
    cases = rows["incidence"] * eta - rows["size"] * jax.nn.softplus(eta)
    return cases.sum() + jax.scipy.stats.norm.logpdf(u, 0, theta["sd"]).sum()


table, theta0 = pd.read_csv("examples/data/cbpp.csv"), {"period": [0, 0, 0, 0], "sd": 1}
fit = lx.fit(logp, [0] * 15, theta0, args=(table,), theta_support={"sd": lx.positive})
print(fit.to_pandas())
