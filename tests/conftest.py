import gc
import importlib
import os
import warnings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import jax
import pytest

# The tests spend their time compiling, and run little. XLA's own rewrites still apply.
QUICK_TO_COMPILE = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"
    QUICK_TO_COMPILE += " --xla_llvm_disable_expensive_passes=true"
    QUICK_TO_COMPILE += " --xla_cpu_parallel_codegen_split_count=1"  # the workers fill the cores
os.environ.setdefault("XLA_FLAGS", QUICK_TO_COMPILE)
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000, 20, 100)  # tracing makes many objects and few cycles
jax.config.update("jax_enable_x64", True)


def pytest_configure():
    """ArviZ 0.x warns once a day, and keeps the date in a file that workers would race to write."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            importlib.import_module("arviz")


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    yield
    jax.clear_caches()


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture(params=[True, False], ids=["float64", "float32"])
def precision(request):
    """Runs a test in both precisions, and gives the size of a rounding error."""
    with jax.enable_x64(request.param):
        yield 2.0 ** (-52 if request.param else -23)
