"""Sampling settings, and the row in which they travel to the sampling kernel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tonearm.kernels.ops import NO_TOKEN, Draw
from tonearm.runtime.waits import NEVER, Ints


@dataclass(frozen=True)
class Sampling:
    temperature: float  # 0 is greedy
    top_k: int = 0  # 0 is off
    top_p: float = 1
    repetition_penalty: float = 1
    window: int = NEVER  # Steps for which a token stays under the penalty.

    def changed(self, settings: dict[str, Any], prefix: str = "") -> "Sampling":
        """With those of the settings that name its fields, after the prefix, and are not None."""
        values = {name: settings.get(prefix + name) for name in vars(self)}
        return replace(self, **{name: value for name, value in values.items() if value is not None})

    def row(self, seed: int) -> Ints:
        """The draw at step 0, with no ban."""
        row = np.zeros(len(Draw), np.int32)
        bits, floats = row.view(np.uint32), row.view(np.float32)
        bits[Draw.SEED_HIGH], bits[Draw.SEED_LOW] = divmod(seed, 2**32)
        row[Draw.BANNED], row[Draw.TOP_K] = NO_TOKEN, min(self.top_k or NEVER, NEVER)
        floats[Draw.TEMPERATURE], floats[Draw.TOP_P] = self.temperature, self.top_p
        floats[Draw.PENALTY], row[Draw.WINDOW] = self.repetition_penalty, self.window
        return row
