"""Compiles, with no GPU, every kernel variant that the full-size models launch.

Run it with the compute capability as its argument. It prints each kernel's shared memory.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from tonearm.kernels import cuda
from tonearm.kernels.cuda import (
    attention,
    bidirectional,
    convolution,
    gated_conv,
    instance_norm,
    products,
    recurrent,
    sampler,
)
from tonearm.kernels.ops import Draw, Norm, Packing, Span
from tonearm.models.ace_step.config import PLANNERS, RendererConfig, VaeConfig
from tonearm.models.ace_step.dit import DiT
from tonearm.models.ace_step.encoders import Conditioner
from tonearm.models.ace_step.planner import Planner
from tonearm.models.ace_step.vae import Vae
from tonearm.models.kokoro.network import Network, RandomWeights
from tonearm.models.lfm3_audio import networks as lfm_networks
from tonearm.models.lfm3_audio import stages as lfm_stages
from tonearm.models.lfm3_audio.config import PUBLISHED
from tonearm.models.lfm3_audio.prompts import Markers
from tonearm.models.qwen3_tts.config import published
from tonearm.models.qwen3_tts.networks import MAX_POSITIONS, WEIGHT_FILES, Networks
from tonearm.models.qwen3_tts.stages import FRAME_COLUMNS, Stages
from tonearm.nn.layers import load_linear
from tonearm.runtime.packed_stage import finished
from tonearm.runtime.pool import Pool
from tonearm.weights.stored import open_sources
from tonearm.weights.tensors import RandomTensors, Weights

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


def compile_ace_step(device):
    def empty(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device=device)

    weights = Weights(RandomTensors(torch.bfloat16), device, torch.bfloat16)
    planner = Planner(weights, PLANNERS["1.7b"], 151_669, cuda, 1)
    for batch in (1, 8):
        rows = empty(batch, 16, dtype=torch.int32)
        planner._code_stage(Span(rows[:, :3], 1, 1000), rows[:, 3:])
    config = RendererConfig.published(is_turbo=True, is_xl=False)
    dit, vae = DiT(weights, config), Vae(weights, VaeConfig())
    memories = dit.remember(cuda, empty(1, 300, 2048, dtype=torch.bfloat16), False)
    dit(cuda, empty(750, 64), empty(750, 128), 1, memories)
    Conditioner(weights, config).codes.decode(cuda, empty(150, dtype=torch.int64))
    list(vae.decode(cuda, empty(256, 64)))
    list(vae.encode(cuda, empty(256 * 1920, 2)))


def compile_kokoro(device):
    packing = Packing(torch.empty(4, 2, dtype=torch.int32, device=device))
    styles = torch.empty(1, 4, 256, dtype=torch.bfloat16, device=device)
    for bits, steps in ((16, 256), (16, 8192), (8, 256)):
        network = Network(RandomWeights(), device, torch.bfloat16, bits)
        ids = torch.empty(steps, dtype=torch.int64, device=device)
        *features, _ = finished(network.encoder(cuda, ids, styles[..., 128:], packing))
        finished(network.decoder(cuda, torch.cat(features, 2), styles, ids[:4], packing))


def compile_quantised(device):
    for bits in (8, 4):
        weights = Weights(RandomTensors(torch.bfloat16), device, torch.bfloat16, bits)
        up, down = load_linear(weights, 2048, 12288), load_linear(weights, 6144, 2048)
        for rows in (1, 12, 17, 2250):
            x = torch.empty(rows, 2048, dtype=torch.bfloat16, device=device)
            hidden = cuda.linear(x, up, norm=Norm(x[0], 1e-6), activation="swiglu")
            cuda.linear(hidden, down, residual=x)


def run(stage, batch, length, columns):
    rows = torch.empty(batch, 3 + columns, dtype=torch.int32, device="meta")
    stage(Span(rows[:, :3], length, 0), rows[:, 3:])


def compile_lfm3_audio(device):
    sources = open_sources(None, lfm_networks.WEIGHT_FILES)
    networks = lfm_networks.Networks(PUBLISHED, sources, device, torch.bfloat16)
    pool = Pool(device, 1, MAX_POSITIONS, lambda: None)
    stages = lfm_stages.Stages(PUBLISHED, networks, Markers(), cuda, pool)
    run(stages.hear, 1, 96, 1 + 97 * 8 * 128)
    run(stages.read, 1, 32, 32 * 13)
    run(stages.token, 1, 1, lfm_stages.TEXT_DRAW + len(Draw))
    run(stages.frame, 1, 1, 13 + 4 * len(Draw))
    run(stages.decode, 1, 1, 1)


def main():
    triton.runtime.driver.set_active(Driver())
    modules = attention, bidirectional, convolution, gated_conv, instance_norm, products
    for module in (*modules, recurrent, sampler):
        module.launch = compile_only
    config, device = published("1b7", "custom_voice"), torch.device("meta")
    networks = Networks(config, open_sources(None, WEIGHT_FILES), device, torch.bfloat16)
    stages = Stages(config, networks, cuda, Pool(device, 1, MAX_POSITIONS, lambda: None))

    for batch in (1, 16):
        run(stages.prefill, batch, 64, 64 * 18)
        run(stages.next_frame, batch, 1, FRAME_COLUMNS)
        run(stages.decode, batch, batch, 1)
    compile_ace_step(device)
    compile_lfm3_audio(device)
    compile_kokoro(device)
    compile_quantised(device)
    memory = torch.empty(2, 2, 20, 1500, 64, dtype=torch.bfloat16, device=device)
    cuda.recall(memory.new_empty(1, 1, 20, 64), memory, memory.new_empty(1, dtype=torch.int32))
    for binary in compiled.values():
        print(binary.name, binary.metadata.shared)


if __name__ == "__main__":
    main()
