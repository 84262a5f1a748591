import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import jax
import pytest

# The tests spend their time compiling, and run little. XLA's own rewrites still apply.
QUICK_TO_COMPILE = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_TO_COMPILE)
jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True, scope="session")
def keep_compiled_programs_on_disk(tmp_path_factory):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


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
