"""NumPyro and ArviZ. Each is imported when it is first used."""

from laplax.interop._arviz import to_arviz
from laplax.interop._numpyro import ModelDensity, Split, from_numpyro, split_sites

__all__ = ["ModelDensity", "Split", "from_numpyro", "split_sites", "to_arviz"]
