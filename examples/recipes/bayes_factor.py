import numpyro
import numpyro.distributions as dist

import laplax as lx

numpyro.enable_x64()


def model(successes, rates):  # two groups of 100, with one rate of success or two
    p = numpyro.sample("p", dist.Beta(1, 1).expand([rates]))
    numpyro.sample("successes", dist.Binomial(100, p), obs=successes)


models = [lx.interop.from_numpyro(model, [52, 31], rates) for rates in (1, 2)]
one, two = (lx.integrate(logp, x0, support=support) for logp, x0, support in models)
print(f"The Bayes factor for two rates is {two.value / one.value:.2f}.")
