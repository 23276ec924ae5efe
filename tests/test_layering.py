"""Imports point down the list of packages, and no family imports another."""

import re
from pathlib import Path

import tonearm

ORDER = ["cli", "server", "tasks", "models", "runtime", "nn", "kernels", "weights", "audio", "text"]
SOURCE = Path(tonearm.__file__).parent


def test_imports_point_down():
    for rank, package in enumerate(ORDER):
        for path in (SOURCE / package).rglob("*.py"):
            imported = re.findall(r"(?:from|import) tonearm\.(\w+)", path.read_text("utf-8"))
            assert not set(imported) & set(ORDER[:rank]), path


def test_families_are_independent():
    families = {path.parent.name for path in SOURCE.glob("models/*/__init__.py")}
    assert len(families) > 1
    for family in families:
        for path in (SOURCE / "models" / family).glob("*.py"):
            imported = re.findall(r"tonearm\.models\.(\w+)", path.read_text("utf-8"))
            assert set(imported) & families <= {family}, path
