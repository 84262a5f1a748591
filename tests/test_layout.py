import pathlib
import re

import laplax

LAYERS = """interop _api _results _rules _core _hessians _supports
    _status _batching _devices _logistic _small_matrices _optional _pytree"""


def test_imports_point_down_the_layers():
    package, order = pathlib.Path(laplax.__file__).parent, LAYERS.split()
    imports = [
        (path.relative_to(package).parts[0].removesuffix(".py"), imported)
        for path in package.rglob("*.py")
        if path != package / "__init__.py"
        for imported in re.findall(r"from laplax(?:\.| import )(_\w+|interop)", path.read_text())
    ]
    assert imports
    assert [(a, b) for a, b in imports if order.index(a) > order.index(b)] == []
