"""The log density of each site of a NumPyro model, in forms that suit Newton's method."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.infer.util import compute_log_probs
from numpyro.primitives import Messenger

from laplax.interop._constraints import entrywise

_WRAPPERS = dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution


def log_terms(model: Callable[[], Any], values: Mapping[str, Any]) -> dict[str, Array]:
    return compute_log_probs(_LeanSites(model), (), {}, dict(values))[0]


class _LeanSites(Messenger):
    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample":
            msg["fn"] = _lean(msg["fn"])


def _lean(node: Any) -> Any:
    if type(node) in _WRAPPERS:
        return jax.tree.map(_lean, node, is_leaf=lambda child: child is not node)
    return _Lean(node) if isinstance(node, dist.Distribution) else node


class _Lean(dist.Distribution):
    """Adds -inf outside the support. For data, that term is then worked out only once.

    NumPyro selects it instead, which slows every derivative and hides that a normal is quadratic.
    """

    pytree_data_fields = ("inner",)

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        super().__init__(inner.batch_shape, inner.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.inner.support

    def log_prob(self, value: Any) -> Array:
        kind, support = type(self.inner), self.inner.support
        if support is None or dist.constraints.is_dependent(support):
            return self.inner.log_prob(value)
        log_prob = (_FORMS.get(kind) or inspect.unwrap(kind.log_prob))(self.inner, value)
        if entrywise(support) is dist.constraints.real:
            return log_prob
        return log_prob + jnp.where(support(value), 0, -jnp.inf)


def _bernoulli(fn: Any, value: Any, count: Any = 1) -> Array:
    """NumPyro's own has a wrong slope where a logit is exactly zero, as it is at most starts."""
    return value * fn.logits - count * jnp.logaddexp(fn.logits, 0.0)


def _binomial(fn: Any, value: Any) -> Array:
    count = fn.total_count
    ways = gammaln(count + 1.0) - gammaln(value + 1.0) - gammaln(count - value + 1.0)
    return ways + _bernoulli(fn, value, count)


def _by_chance(fn: Any, value: Any) -> Array:
    return jnp.log(jnp.where(value == 1, fn.probs, 1 - fn.probs))


def _negative_binomial(fn: Any, value: Any) -> Array:
    """With no `betaln`, whose derivatives are slow and good to only six figures."""
    size, log_rate = 1.0 * fn.concentration, jnp.log(fn.rate)
    ways = gammaln(size + value) - gammaln(size) - gammaln(value + 1.0)
    return ways + size * log_rate - (size + value) * jax.nn.softplus(log_rate)


def _ordinal(fn: Any, value: Any) -> Array:
    """NumPyro's own works out the chance of every category, for every row."""
    cuts = fn.cutpoints
    places = jnp.asarray(value)[..., None] - jnp.arange(cuts.shape[-1])
    below, above = (jnp.sum(cuts * (places == k), -1) - fn.predictor for k in (1, 0))
    far = 1e3 * (value == 0), 1e3 * (value == cuts.shape[-1])
    return jnp.log(jax.nn.sigmoid(above + far[1]) - jax.nn.sigmoid(below - far[0]))


def _mixture(fn: Any, value: Any) -> Array:
    each = _lean(fn.component_distribution).log_prob(jnp.expand_dims(value, fn.mixture_dim))
    return jax.nn.logsumexp(jax.nn.log_softmax(fn.mixing_distribution.logits) + each, -1)


_FORMS = {
    dist.BernoulliLogits: _bernoulli,
    dist.BernoulliProbs: _by_chance,
    dist.BinomialLogits: _binomial,
    dist.GammaPoisson: _negative_binomial,
    dist.NegativeBinomial2: _negative_binomial,
    dist.MixtureSameFamily: _mixture,
    dist.OrderedLogistic: _ordinal,
}
