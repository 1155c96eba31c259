"""Imports point only back along data -> models (over urns) -> samplers -> posterior -> front doors."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "hdphmm"

# A folder or top-level module may import from those in earlier rows.
LAYERS = [
    {"arrays", "errors", "version"},
    {"compiled"},
    {"simd", "variates"},
    {"data", "urns"},
    {"models"},
    {"samplers"},
    {"options"},
    {"posterior"},
    {"dp_mixture", "model", "numpyro"},
    {"diarization"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
LAYER = {part: row for row, parts in enumerate(LAYERS) for part in parts}


def walk(node, annotations):
    """Every node below this one. Without `annotations`, none under `if TYPE_CHECKING:`."""
    for child in ast.iter_child_nodes(node):
        if annotations or not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from walk(child, annotations)


def read_imports(package, annotations=True):
    """Each module's name, and the package's modules that it imports anywhere, even inside a function."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    graph = {}
    for module, path in files.items():
        graph[module] = set()
        for node in walk(ast.parse(path.read_text(encoding="utf-8")), annotations):
            for name in imported_names(node, module):
                meant = [name, f"{name}.__init__", (above := name.rpartition(".")[0]), f"{above}.__init__"]
                graph[module].update([each for each in meant if each in files][:1])
    return graph


def imported_names(node, module):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
        return [f"{source}.{alias.name}" for alias in node.names]
    return []


def part(module):
    return module.split(".")[1]


def violations(graph):
    return sorted(
        (module, target)
        for module, targets in graph.items()
        for target in targets
        if part(target) != part(module) and LAYER[part(target)] >= LAYER[part(module)]
    )


@pytest.fixture(scope="module")
def graph():
    return read_imports(PACKAGE)


def test_every_part_has_a_layer(graph):
    assert {part(module) for module in graph} == set(LAYER)


def test_imports_point_back(graph):
    assert violations(graph) == []


def test_modules_form_no_cycle():
    """Within a folder, a helper may name the class that calls it, but only in annotations."""
    TopologicalSorter(read_imports(PACKAGE, annotations=False)).prepare()


@pytest.mark.parametrize(
    "line", ["import hdphmm.models.b", "from hdphmm.models import b", "from ..models.b import thing"]
)
def test_an_import_inside_a_function_is_caught(line, tmp_path):
    sources = {"data/a.py": f"def late():\n    {line}\n", "models/b.py": "from hdphmm.data.a import late\n"}
    for name, source in sources.items():
        path = tmp_path / "hdphmm" / name
        path.parent.mkdir(parents=True)
        path.write_text(source)
    graph = read_imports(tmp_path / "hdphmm")
    assert violations(graph) == [("hdphmm.data.a", "hdphmm.models.b")]
    with pytest.raises(CycleError):
        TopologicalSorter(read_imports(tmp_path / "hdphmm", annotations=False)).prepare()
