import ast
import graphlib
from pathlib import Path

import twinrun


def list_imported_files(path):
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.ImportFrom) and statement.level:
            base = path.parents[statement.level - 1].joinpath(*(statement.module or "").split("."))
            for module in [base] if statement.module else [base / alias.name for alias in statement.names]:
                yield from filter(Path.exists, (module.with_suffix(".py"), module / "__init__.py"))


def test_package_has_no_import_cycle():
    root = Path(twinrun.__file__).resolve().parent
    imports = {path: set(list_imported_files(path)) for path in root.rglob("*.py")}
    assert root / "_host.py" in imports[root / "_api.py"]
    graphlib.TopologicalSorter(imports).prepare()
