"""`tonearm models inspect` and `check` for ACE-Step.

The figures were recorded in bf16 from the published weights by acestep.cpp. Each is the start
of a value that depends only on one token, one code or the first time step.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from tonearm.kernels import reference
from tonearm.models.ace_step.config import LanguageConfig
from tonearm.models.ace_step.encoders import LanguageModel
from tonearm.models.ace_step.parts import Parts
from tonearm.models.ace_step.rendering import Slices
from tonearm.models.ace_step.studio import Studio
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.finding import Finding
from tonearm.runtime.residency import Part, count_values
from tonearm.weights.stored import open_tensors

TOLERANCE = 0.05  # of the largest figure
FIRST_TOKEN, FIRST_CODE = 2, 43316
SHARED = {
    "text_hidden": [3.652379, 1.048645, 0.229843, -13.063987],
    "lyric_embed": [0.029175, 0.032227, -0.022339, -0.028809],
    "detok_output": [-0.124076, 1.434873, 0.309935, -0.624868],
}
TIME_PROJECTIONS = {
    "turbo": [0.260062, -0.161562, -0.09703, 0.052313],
    "sft": [0.154506, -0.116115, -0.086937, 0.082315],
    "xl-turbo": [0.016458, 0.108603, 0.065523, -0.074042],
    "xl-sft": [0.012546, 0.105322, 0.073633, -0.031913],
}


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    folder = checkpoint.local_folder()
    if checkpoint.needs:
        found = Parts(checkpoint, LoadOptions(), reference, 1)
        kind = "turbo" if found.config.is_turbo else "guided"
        facts = {"model": f"ACE-Step 1.5 {'XL' if found.config.is_xl else '2B'}, {kind}"}
        facts["silence"], parts = f"{len(found.silence)} frames", list[Part[Any]](found.all)
    else:
        path, config = (
            folder / checkpoint.files[1],
            LanguageConfig.read(folder / checkpoint.subfolder),
        )
        facts = {"model": "ACE-Step 1.5 planner"}
        parts = [Part("planner", lambda: open_tensors(path), lambda w: LanguageModel(w, config, 1))]
    facts |= {part.name: f"{count_values(part):,} parameters" for part in parts}
    return facts | {"tensors": "all present, with the right shapes and none left over"}


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[Finding]:
    with closing(Studio(checkpoint, options)) as studio:
        parts, ops = studio.parts, studio.ops

        def compare(
            name: str, part: Part[Any], run: Callable[[Any], Tensor], golden: Any
        ) -> Finding:
            def step(model: Any) -> Slices[list[float]]:
                yield 0
                return run(model).flatten()[:4].tolist()

            (values,) = studio.in_turn(name, part, [step])
            return Finding.compare(name, values, golden, TOLERANCE * max(map(abs, golden)))

        studio.load()
        code, token = torch.tensor([FIRST_CODE]), [FIRST_TOKEN]
        yield Finding.compare(
            "token ids", parts.prompts.tokenizer.encode("# Instruction"), [2, 29051], 0
        )
        yield compare(
            "lyric embedding", parts.text, lambda m: m.embed(token), SHARED["lyric_embed"]
        )
        yield compare(
            "text encoder", parts.text, lambda m: m.encode(ops, token), SHARED["text_hidden"]
        )
        yield compare(
            "code detokenizer",
            parts.conditioner,
            lambda m: m.codes.decode(ops, code.to(studio.device)),
            SHARED["detok_output"],
        )
        variant = parts.variant.removeprefix("ace-step-").removeprefix("acestep-v15-")
        if golden := TIME_PROJECTIONS.get(variant):
            yield compare("time embedding", parts.dit, lambda m: m.time(ops, 1)[1], golden)
