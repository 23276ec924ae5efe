"""Loads `tonearm serve` with streamed speech from clients in other processes.

    python benchmarks/serve_load.py

On a GPU that is Qwen3-TTS 1.7B with random weights, and it takes a few minutes. A folder given
as --model is read as it is. Each format is measured twice: with --clients that ask again as soon as
they have their audio, and with requests that arrive at random at --rate. The first is also done
through the library alone. Each measurement follows a warm-up of half its length.

A stream is taken to play from its first audio on; a gap is any time that it then has none.
"""

import asyncio
import json
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import aclosing, contextmanager
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
import psutil
import requests

import tonearm
from tonearm.audio.encode import FORMATS
from tonearm.tasks.bench.measures import words

BYTES_PER_SECOND = {"pcm": 48_000, "mp3": FORMATS["mp3"].bit_rate / 8}
MP3_TAG = 20  # bytes, before any audio
AUDIBLE_GAP = 0.1
STAND_IN = str(Path(__file__).with_name("stand_in.py"))


def text():
    return f"{words(30)}."


async def over_http(port, format, frames, connections):
    """Yields the seconds of audio that have come so far. The client is bare, to cost little."""
    fields = {"input": text(), "voice": "ryan", "response_format": format, "max_frames": frames}
    body = json.dumps(fields).encode()
    reader, writer = (
        connections.pop() if connections else await asyncio.open_connection("127.0.0.1", port)
    )
    head = (
        f"POST /v1/audio/speech HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    writer.write(head.encode() + body)
    if b" 200 " not in (status := await reader.readuntil(b"\r\n\r\n"))[:20]:
        raise RuntimeError(status.decode())
    received = 0
    try:
        while size := int(await reader.readuntil(), 16):
            data = await reader.readexactly(size + 2)
            received += size
            if format == "opus":  # An Ogg page says which sample it ends at.
                yield struct.unpack_from("<q", data, data.rindex(b"OggS\0") + 6)[0] / 48_000
            else:
                yield (received - MP3_TAG * (format == "mp3")) / BYTES_PER_SECOND[format]
    except GeneratorExit:
        writer.close()
        raise
    await reader.readuntil()
    connections.append((reader, writer))


async def from_library(tts, frames):
    seconds = 0
    async with aclosing(tts.astream(text(), voice="ryan", max_frames=frames)) as chunks:
        async for chunk in chunks:
            yield (seconds := seconds + chunk.duration)


async def drive(stream, start, end, clients=0, rate=0):
    """What came between the two times, from so many clients or at such a rate."""
    seen = {"audio": 0.0, "chunks": 0, "firsts": [], "gaps": []}

    async def listen(asked):
        so_far, plays_until, gap = 0, None, 0
        async with aclosing(stream()) as totals:
            async for seconds in totals:
                now, added, so_far = time.time(), seconds - so_far, seconds
                if added <= 0:
                    continue
                if plays_until is None and start <= asked < end:
                    seen["firsts"].append(now - asked)
                if now >= start:
                    gap = max(gap, now - (plays_until or now))
                if now >= end:
                    break
                if now >= start:
                    seen["audio"] += added
                    seen["chunks"] += 1
                plays_until = max(plays_until or now, now) + added
        if time.time() >= start:
            seen["gaps"].append(gap)

    async def keep_asking():
        await asyncio.sleep(random.uniform(0, 0.75 * (start - time.time())))
        while time.time() < end:
            await listen(time.time())

    async with asyncio.TaskGroup() as tasks:
        for _ in range(clients):
            tasks.create_task(keep_asking())
        due = time.time()
        while rate and (due := due + random.expovariate(rate)) < end:
            await asyncio.sleep(due - time.time())
            tasks.create_task(listen(time.time()))
    return seen


def run_clients(port, format, frames, *window, **load):
    return asyncio.run(drive(partial(over_http, port, format, frames, []), *window, **load))


def run_library(model, options, stand_in, frames, seconds, clients):
    if stand_in:
        import_module("stand_in").install()
    with tonearm.load(model, **options) as tts:
        tts.warm_up()
        start, stream = time.time() + seconds / 2, partial(from_library, tts, frames)
        return asyncio.run(drive(stream, start, start + seconds, clients))


@contextmanager
def server(model, options, stand_in, songs):
    program = [STAND_IN] if stand_in else ["-m", "tonearm"]
    words = [sys.executable, *program, "serve", "--port", "0", "-m", model]
    words += ["-m", "ace-step"] * songs
    words += ["--random-weights"] * options["random_weights"]
    words += ["--max-batch", str(options["max_batch"])] if options["max_batch"] else []
    with tempfile.NamedTemporaryFile() as file:
        process, log = subprocess.Popen(words, stderr=file), Path(file.name)
        try:
            while "Ready." not in log.read_text():
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield int(re.search(r"Listening on \S+:(\d+)", log.read_text())[1]), process.pid
        finally:
            process.terminate()
            process.wait()


def make_songs(port, end):
    times, songs = [], f"http://127.0.0.1:{port}/v1/songs"
    while (started := time.time()) < end:
        order = {"caption": text(), "duration": 180, "response_format": "wav"}
        job = requests.post(songs, json=order).json()
        while job.get("status") in ("queued", "in_progress"):
            time.sleep(0.05)
            job = requests.get(f"{songs}/{job['id']}").json()
        if job["error"]:
            raise RuntimeError(job["error"])
        times.append(time.time() - started)
    return times


def loop_seconds(pid, at):
    """The CPU time of the server's event loop, which is its main thread."""
    time.sleep(max(0, at - time.time()))
    thread = min(psutil.Process(pid).threads(), key=lambda thread: thread.id != pid)
    return thread.user_time + thread.system_time


def report(name, parts, seconds, loop=None):
    audio, chunks = (sum(part[key] for part in parts) for key in ("audio", "chunks"))
    firsts, gaps = (np.concatenate([part[key] for part in parts]) for key in ("firsts", "gaps"))
    p50, p95 = 1000 * np.percentile(firsts if len(firsts) else [np.nan], [50, 95])
    cost = "" if loop is None else f"{1e6 * loop / chunks:.0f}"
    print(
        f"{name:<22}{audio / seconds:>9.1f}{p50:>11.1f}{p95:>11.1f}{1000 * gaps.max():>12.0f}"
        f"{f'{(gaps > AUDIBLE_GAP).sum()} of {len(gaps)}':>15}{cost:>16}",
        flush=True,
    )
    return audio


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--model", default="qwen3-tts-1.7b-customvoice")
@click.option("--clients", default=512)
@click.option("--rate", default=20.0, help="Requests a second.")
@click.option("--frames", default=150, help="Of 80 ms, in each request.")
@click.option("--seconds", default=16.0, help="For each measurement.")
@click.option("--formats", default="pcm,mp3,opus")
@click.option("--processes", default=max(1, min(4, os.cpu_count() // 2)), help="Of clients.")
@click.option("--max-batch", type=int)
@click.option("--stand-in", is_flag=True, help="Time only the Python around the model, on any CPU.")
@click.option("--songs", is_flag=True, help="Last, the rate again while songs are made end to end.")
def main(model, clients, rate, frames, seconds, formats, processes, max_batch, stand_in, songs):
    options = {"random_weights": not Path(model).exists(), "max_batch": max_batch}
    spawn = get_context("spawn")
    print(
        f"{'':<22}{'x':>9}{'first p50':>11}{'p95, ms':>11}{'worst gap':>12}"
        f"{'gaps > 100 ms':>15}{'loop us/chunk':>16}"
    )
    with ProcessPoolExecutor(1, spawn) as alone:  # It ends, so the server has the whole device.
        seen = alone.submit(
            run_library, model, options, stand_in, frames, seconds, clients
        ).result()
    own = report(f"library, {clients} at once", [seen], seconds)

    with (
        server(model, options, stand_in, songs) as (port, pid),
        ProcessPoolExecutor(processes, spawn) as pool,
    ):

        def measure(name, format, loads):
            start = time.time() + 1 + seconds / 2
            work = partial(run_clients, port, format, frames, start, start + seconds)
            futures = [pool.submit(work, **load) for load in loads]
            loop = -loop_seconds(pid, start) + loop_seconds(pid, start + seconds)
            return report(name, [future.result() for future in futures], seconds, loop)

        shares = {}
        for format in formats.split(","):
            many = [{"clients": len(range(n, clients, processes))} for n in range(processes)]
            shares[format] = measure(f"{format}, {clients} at once", format, many) / own
            measure(
                f"{format}, {rate:g} a second", format, [{"rate": rate / processes}] * processes
            )
        if songs:
            with ThreadPoolExecutor(1) as thread:
                made = thread.submit(make_songs, port, time.time() + 1 + 1.5 * seconds)
                measure("pcm, beside songs", "pcm", [{"rate": rate / processes}] * processes)
            print("Each 180 s song took", ", ".join(f"{s:.1f}" for s in made.result()), "s.")
    print("Of the library's throughput:", ", ".join(f"{k} {v:.0%}" for k, v in shares.items()))


if __name__ == "__main__":
    main()
