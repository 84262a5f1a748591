"""Times laplax beside its peers, in float64, and prints Markdown tables."""

import argparse
import os
import platform

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads spin, and slow every contender

import batches
import convolutions
import fresh_process
import from_numpyro
import jax
import latents
import marginals
import nuts
import quadrature
import rules
import scaling
import spatial
import surface


def main():
    parts = {
        "marginals": lambda: marginals.run(with_tmb=not options.no_tmb),
        "latents": latents.run_sweeps,
        "fits": latents.run_fits,
        "sparse": spatial.run_sparse,
        "nested": spatial.run_nested,
        "convolutions": convolutions.run,
        "quadrature": quadrature.run,
        "nuts": nuts.run,
        "rules": rules.run,
        "batches": batches.run,
        "fresh": fresh_process.run,
        "numpyro": from_numpyro.run,
        "scaling": scaling.run,
        "small-fits": batches.run_peers,
        "gpu": scaling.run_gpu,
        "surface": surface.run,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    parser.add_argument("--no-tmb", action="store_true", help="skip TMB, which needs micromamba")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, {jax.devices()[0].device_kind}"
    )
    skipped = {"latents", "fits", "sparse"} if options.no_tmb else set()
    skipped |= {"gpu"} if jax.default_backend() == "cpu" else set()
    for name in [options.only] if options.only else [p for p in parts if p not in skipped]:
        parts[name]()


if __name__ == "__main__":
    main()
