"""Times laplax beside its peers, in float64, and prints Markdown tables."""

import argparse
import os
import platform

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads spin, and slow every contender

import batches
import calls
import convolutions
import fresh_process
import jax
import latents
import marginals
import nuts
import quadrature
import rules
import spatial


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
        "calls": calls.run,
        "latent-calls": lambda: calls.run(calls.with_latents),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    parser.add_argument("--no-tmb", action="store_true", help="skip TMB, which needs micromamba")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, {jax.devices()[0].device_kind}"
    )
    needs_tmb = {"latents", "fits", "sparse"} if options.no_tmb else set()
    for name in [options.only] if options.only else [p for p in parts if p not in needs_tmb]:
        parts[name]()


if __name__ == "__main__":
    main()
