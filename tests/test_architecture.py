"""The shape that docs/architecture.md describes."""

import ast
import graphlib
from collections import Counter, defaultdict

import pytest

from tests.support.sockets import ROOT

IO_AND_CLOCKS = {"asyncio", "anyio", "httpx", "starlette", "uvicorn", "socket", "os", "time"}
# Each may import only those before it.
LAYERS = [
    "proxy.core.text",
    "proxy.core.model",
    "proxy.core.decode",
    "proxy.core.mends",
    "proxy.core.rules",
    "proxy.core.servers",
    "proxy.core.clients",
    "proxy.core.session",
    "proxy.config",
    "proxy.recording",
    "proxy.serving",
    "proxy.transports",
    "proxy.commands",
    "proxy.cli",
    "proxy.__main__",
    "ssefix",
]


def module_name(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts)


FILES = [file for package in ("proxy", "ssefix") for file in (ROOT / package).rglob("*.py")]
TREES = {module_name(file): ast.parse(file.read_text()) for file in FILES}


def imports(tree):
    """Also those in functions, and those for the type checker. A package is its `__init__`."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                is_module = member in TREES or f"{member}.__init__" in TREES
                found.add(member if is_module else node.module)
    return {f"{name}.__init__" if f"{name}.__init__" in TREES else name for name in found}


IMPORTS = {name: imports(tree) for name, tree in TREES.items()}
OWN_IMPORTS = [(name, other) for name in TREES for other in IMPORTS[name] if other in TREES]


def layer_of(module):
    (position,) = [n for n, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}.")]
    return position


def test_imports_point_from_later_layers_to_earlier_ones():
    assert len(OWN_IMPORTS) > len(TREES)
    assert [pair for pair in OWN_IMPORTS if layer_of(pair[0]) < layer_of(pair[1])] == []


def test_the_files_and_folders_of_each_folder_import_each_other_without_a_cycle():
    graph = defaultdict(set)
    for importer, imported in OWN_IMPORTS:
        ours, theirs = importer.split("."), imported.split(".")
        depth = next(n for n, part in enumerate(ours) if part != theirs[n]) + 1
        graph[".".join(ours[:depth])].add(".".join(theirs[:depth]))
    assert "proxy.serving.routes" in list(graphlib.TopologicalSorter(graph).static_order())


def test_the_core_has_no_io_and_no_clock():
    core = [name for name in TREES if name.startswith("proxy.core.")]
    libraries = {imported.partition(".")[0] for name in core for imported in IMPORTS[name]}
    assert "orjson" in libraries
    assert not libraries & {*IO_AND_CLOCKS, "datetime"}


@pytest.mark.parametrize("api", ["responses"])
def test_only_its_line_in_the_list_knows_of_a_bridged_api(api):
    folder = f"proxy.core.clients.{api}."
    importers = {name for name, other in OWN_IMPORTS if other.startswith(folder)}
    outside = {name for name in importers if not name.startswith(folder)}
    assert outside == {"proxy.core.clients.__init__"}


def test_each_class_has_a_name_of_its_own():
    nodes = [node for tree in TREES.values() for node in tree.body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
