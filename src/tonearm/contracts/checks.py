"""What `tonearm models check` and `inspect` find."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

WHOLE = {"tensors": "all present, with the right shapes and none left over"}


@dataclass(frozen=True)
class CheckResult:
    name: str
    is_ok: bool
    detail: str

    @staticmethod
    def compare(
        name: str, actual: ArrayLike, expected: ArrayLike, tolerance: float
    ) -> "CheckResult":
        ours, theirs = np.asarray(actual, float), np.asarray(expected, float)
        if ours.shape != theirs.shape:
            return CheckResult(name, False, f"shape {ours.shape}, but {theirs.shape} was expected")
        error = float(np.abs(ours - theirs).max())
        return CheckResult(
            name, error <= tolerance, f"largest error {error:.2g}, limit {tolerance:g}"
        )
