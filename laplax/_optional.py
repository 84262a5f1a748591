"""Packages that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}. Install it, or install laplax with its "
            f'extra `{extra}`: in the clone, pip install ".[{extra}]"'
        ) from error
