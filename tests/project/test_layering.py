"""Imports point down the list of packages, no family imports another, and none is undeclared."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.tools import ROOT

import tonearm

ORDER = [
    *("cli", "server", "tasks", "models", "catalog", "contracts", "transcripts", "vad"),
    *("runtime", "nn", "kernels", "weights", "audio", "text"),
]
SERVER_ORDER = ["cluster", "run", "app", "routes", "services", "http", "state"]
SOURCE = Path(tonearm.__file__).parent
# Numba and PyTorch fix their versions, so bounds of our own could only conflict.
BROUGHT = {"llvmlite", "triton"}


def imports(path):
    """Every module that a file names, as its parts."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), path
            start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            yield from ([*start, *alias.name.split(".")] for alias in node.names)


def members(package, path):
    parts = package.split(".")
    return {name[len(parts)] for name in imports(path) if name[:-1][: len(parts)] == parts}


def test_imports_point_down():
    for rank, package in enumerate(ORDER):
        for path in (SOURCE / package).rglob("*.py"):
            assert not members("tonearm", path) & set(ORDER[:rank]), path
    for path in SOURCE.glob("[!_]*.py"):
        assert not members("tonearm", path) & set(ORDER), path


def test_the_servers_imports_point_down():
    for rank, name in enumerate(SERVER_ORDER):
        for path in (*SOURCE.glob(f"server/{name}.py"), *SOURCE.glob(f"server/{name}/**/*.py")):
            assert not members("tonearm.server", path) & set(SERVER_ORDER[:rank]), path
    for path in SOURCE.glob("server/*.py"):
        assert path.stem in SERVER_ORDER or not members("tonearm.server", path) & set(SERVER_ORDER)


def test_no_route_imports_another():
    for path in (routes := SOURCE / "server/routes").rglob("*.py"):
        own = path.relative_to(routes).parts[0].removesuffix(".py")
        assert members("tonearm.server.routes", path) <= {own}, path


def test_families_are_independent():
    families = {path.parent.name for path in SOURCE.glob("models/*/__init__.py")}
    assert len(families) > 1
    for family in families:
        for path in (SOURCE / "models" / family).glob("*.py"):
            assert members("tonearm.models", path) & families <= {family}, path


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["ray"]
    declared = {canonicalize_name(Requirement(line).name) for line in wanted}
    used = {name[0] for path in SOURCE.rglob("*.py") for name in imports(path)}
    owners = packages_distributions()
    for module in used - sys.stdlib_module_names - BROUGHT - {"tonearm"}:
        assert declared.intersection(map(canonicalize_name, owners[module])), module


def test_every_public_name_can_be_found():
    assert all(getattr(tonearm, name) and name in dir(tonearm) for name in tonearm.__all__)


def test_type_checkers_see_the_same_public_names():
    named = [name[1:] for name in imports(SOURCE / "__init__.py") if name[0] == "tonearm"]
    assert {name: ".".join(module) for *module, name in named} == tonearm._HOMES
