import ast
from pathlib import Path

import jaxcode

ROOT = Path(jaxcode.__file__).parent
CORE = ("effects", "likelihood", "results", "fitting", "sampling", "comparing")
LAYERS = (
    *(
        "wording",
        "errors",
        "files",
        "progress",
        "runtime",
        "execution",
        "numerics",
        "parameters",
        "data",
    ),
    *("dynamics", "diffusion", "observers", "tasks", "models", *CORE, "analysis", "report", "cli"),
)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcode"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for path in ROOT.rglob("[!_]*.py"):
        own = LAYERS.index(path.relative_to(ROOT).parts[0].removesuffix(".py"))
        assert all(LAYERS.index(name.split(".")[1]) <= own for name in imports(path)), path


def test_the_core_knows_no_task():
    for path in (path for layer in CORE for path in (ROOT / layer).glob("*.py")):
        parts = [n for n in imports(path) if n.split(".")[1] in ("tasks", "observers", "dynamics")]
        assert all(name.startswith("jaxcode.tasks.task.") for name in parts), path
