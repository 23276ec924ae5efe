"""Compiles, with no GPU, every kernel variant that the full-size model launches.

Run it with the compute capability as its argument. It prints each kernel's shared memory.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from tonearm.kernels import cuda
from tonearm.kernels.cuda import attention, convolution, products, sampler
from tonearm.kernels.ops import Span
from tonearm.models.qwen3_tts.config import published
from tonearm.models.qwen3_tts.networks import MAX_POSITIONS, Networks, open_sources
from tonearm.models.qwen3_tts.stages import FRAME_COLUMNS, Stages
from tonearm.runtime.pool import Pool

CAPABILITY = int(sys.argv[1])
compiled = {}


class Driver:
    """Enough of a GPU for Triton to compile for it."""

    def get_current_target(self):
        return GPUTarget("cuda", CAPABILITY, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(kernel, grid, *args, **options):
    overlap = CAPABILITY >= 90
    if "FAST_SINE" in options:
        options["FAST_SINE"] = True
    binary = kernel.warmup(*args, grid=grid, OVERLAP=overlap, launch_pdl=overlap, **options)
    compiled[binary.hash] = binary


def main():
    triton.runtime.driver.set_active(Driver())
    for module in (attention, convolution, products, sampler):
        module.launch = compile_only
    config, device = published("1b7", "custom_voice"), torch.device("meta")
    networks = Networks(config, open_sources(None), device, torch.bfloat16)
    stages = Stages(config, networks, cuda, Pool(device, 1, MAX_POSITIONS, lambda: None))

    def run(stage, batch, length, columns):
        rows = torch.empty(batch, 3 + columns, dtype=torch.int32, device=device)
        stage(Span(rows[:, :3], length, 0), rows[:, 3:])

    for batch in (1, 16):
        run(stages.prefill, batch, 64, 64 * 18)
        run(stages.next_frame, batch, 1, FRAME_COLUMNS)
        run(stages.decode, batch, batch, 1)
    for binary in compiled.values():
        print(binary.name, binary.metadata.shared)


if __name__ == "__main__":
    main()
