"""Seconds from starting `tonearm speak` to its first audio, with Qwen3-TTS weights on disk.

    python benchmarks/first_start.py FOLDER

FOLDER is a checkpoint. If it has only the configs and the vocabulary, random weights of full size
are written into it. The first start has no compiled kernels; the later ones have them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import torch
from safetensors.torch import save_file

from tonearm.models.qwen3_tts.config import read_config
from tonearm.models.qwen3_tts.networks import WEIGHT_FILES, Networks
from tonearm.tasks.bench.measures import words

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.tiny import Recorder

FIRST_BYTES = 1000  # More than a WAV header, and less than a frame.


def write_weights(folder):
    sources = Recorder(torch.bfloat16, seed=0), Recorder(torch.float32, seed=10_000)
    Networks(read_config(folder), sources, torch.device("meta"), torch.bfloat16)
    for source, name in zip(sources, WEIGHT_FILES, strict=True):
        save_file(source.tensors, folder / name)


def first_audio(folder, cache):
    command = [sys.executable, "-m", "tonearm", "speak", f"{words(30)}.", "-m", folder]
    command += ["--max-frames", "1", "-o", "-"]
    environment, started = os.environ | {"TRITON_CACHE_DIR": cache}, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        if len(process.stdout.read(FIRST_BYTES)) < FIRST_BYTES:
            sys.exit("It made no audio.")
        seconds = time.perf_counter() - started
        process.stdout.read()
    return seconds


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--runs", default=3, help="After the first.")
def main(folder, runs):
    if not (folder / WEIGHT_FILES[0]).exists():
        write_weights(folder)
    with tempfile.TemporaryDirectory() as cache:
        for name in ["first start", *["later start"] * runs]:
            print(f"{name}: {first_audio(folder, cache):.2f} s", flush=True)


if __name__ == "__main__":
    main()
