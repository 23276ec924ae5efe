"""Kokoro's real weights, with the voices of its makers' npm package."""

import shutil
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

from filelock import FileLock

from support.tools import require
from tonearm.catalog.published import KOKORO


@cache
def folder():
    """The model as a user would put it together. It is kept for later runs; do not change it."""
    home = Path(sys.prefix) / "kokoro"
    package = home / "package"
    home.mkdir(exist_ok=True)
    with FileLock(home / "lock"):
        if not (package / "onnx" / "model.onnx").exists():
            require(shutil.which("npm"), "needs npm, to fetch the voices")
            shutil.rmtree(package, ignore_errors=True)
            subprocess.run(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=home, check=True)
            with tarfile.open(next(home.glob("*.tgz"))) as archive:
                archive.extractall(home, filter="data")
            published = KOKORO.fetch(["config.json", *KOKORO.files[:2]])
            for name in ("config.json", "tokenizer.json", "onnx"):
                (package / name).symlink_to(published / name)
    return package
