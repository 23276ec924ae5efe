"""Times a four-word request to `tonearm serve`, alone and beside each kind of long work.

    python benchmarks/fairness.py
    python benchmarks/fairness.py --model kokoro

The aim is that beside one long request, or two books, it takes at most five times as long as alone.
The exit status is 1 if a median misses that. Each kind of work takes about half a minute.
"""

import asyncio
import io
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from os import environ
from pathlib import Path

import click
import httpx2

from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.tasks.bench.measures import words

SHORT = "The door is open."
AIM, RATE = 5, 24_000
SETTLE_SECONDS = 3


def prose(sentences, seed=0):
    """No two are alike, since a book makes a repeated sentence only once."""
    shuffle, pool = random.Random(seed), words(200).replace(".", "").split()
    return "\n\n".join(f"{' '.join(shuffle.sample(pool, 25))}." for _ in range(sentences))


async def speak(http, text, **fields):
    reply = await http.post("/v1/audio/speech", json={"input": text, **fields})
    return reply.raise_for_status().content


async def recording(http, seconds):
    said = await speak(http, f"{words(30)}.", response_format="pcm")
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, RATE, 0, "NONE", ""))
        size = 2 * RATE * seconds
        sound.writeframes((said * (size // len(said) + 1))[:size])
    return file.getvalue()


async def transcript_job(http, sound):
    path = (await http.post("/v1/transcripts", files={"file": sound})).headers["location"]
    while (status := (await http.get(path)).json()["status"]) != "completed":
        assert status in ("queued", "in_progress"), status
        await asyncio.sleep(0.02)


@asynccontextmanager
async def repeating(request, count=1):
    async def repeat():
        while True:
            await request()

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(repeat()) for _ in range(count)]
        yield
        for task in tasks:
            task.cancel()


@asynccontextmanager
async def two_books(http):
    paths = []
    for seed in range(2):
        upload = {"file": ("book.txt", prose(5000, seed).encode())}
        paths.append((await http.post("/v1/books", files=upload)).headers["location"])
        (await http.post(f"{paths[-1]}/narrate", json={})).raise_for_status()
    for path in paths:
        while not (book := (await http.get(path)).json())["progress"]:
            assert not book["error"], book["error"]
            await asyncio.sleep(0.5)
    yield
    for path in paths:
        assert (await http.get(path)).json()["status"] == "in_progress"
        await http.delete(path)


async def timed(request, tries):
    """With pauses of random length, so that it arrives at every point of the other work."""
    times, pauses = [], random.Random(0)
    for _ in range(tries):
        await asyncio.sleep(pauses.uniform(0.1, 0.6))
        started = time.perf_counter()
        await request()
        times.append(time.perf_counter() - started)
    return statistics.median(times), max(times)


async def measure(url, tries, only):
    options = {"base_url": url, "timeout": None, "trust_env": False}
    crowded = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
    async with (
        httpx2.AsyncClient(**options) as http,
        httpx2.AsyncClient(**options, limits=crowded) as other,
    ):
        long = partial(speak, other, prose(500))
        upload = {"file": await recording(http, 1800)}
        transcribe = partial(other.post, "/v1/audio/transcriptions", files=upload)
        loads = {
            "a long text, whole": partial(repeating, partial(long, stream=False)),
            "a long text, streamed": partial(repeating, long),
            "a long recording": partial(repeating, transcribe),
            "two books": partial(two_books, other),
            "1,000 requests": partial(repeating, partial(speak, other, prose(2)), 1000),
        }
        probes = {
            "four words": partial(speak, http, SHORT),
            "four words, whole": partial(speak, http, SHORT, stream=False),
            "a 1 s transcript job": partial(transcript_job, http, await recording(http, 1)),
        }
        print(f"{'Beside':24}{'Request':24}{'Median ms':>10}{'Worst ms':>10}{'Ratio':>7}")
        alone, is_met = {}, True

        async def report(load, name):
            median, worst = await timed(probes[name], tries)
            ratio = median / alone.setdefault(name, median)
            print(f"{load:24}{name:24}{1000 * median:10.0f}{1000 * worst:10.0f}{ratio:7.1f}")
            return ratio

        for name, probe in probes.items():
            await probe()
            await report("nothing", name)
        for load in (load for load in loads if only in load):
            async with loads[load]():
                await asyncio.sleep(SETTLE_SECONDS)
                for name in list(probes)[: 3 if load == "two books" else 2]:
                    ratio = await report(load, name)
                    is_met &= ratio <= AIM or "job" in name or "1,000" in load
            await asyncio.sleep(SETTLE_SECONDS)
    return is_met


@contextmanager
def serving(*arguments):
    with tempfile.TemporaryDirectory() as home, (log := Path(home, "log")).open("w") as file:
        command = [sys.executable, "-m", "tonearm", "serve", "--port", "0", "--drain", "0"]
        with subprocess.Popen(
            [*command, *arguments], stderr=file, env=environ | {"TONEARM_HOME": home}
        ) as server:
            try:
                while "Ready." not in (text := log.read_text()):
                    assert server.poll() is None, text
                    time.sleep(0.2)
                yield re.search(r"Listening on (\S+)", text)[1]
            finally:
                server.terminate()


@click.command(help=__doc__)
@click.option("--model", default=DEFAULT_PIPER, show_default=True, help="A name or a folder.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--tries", default=20, show_default=True, help="Of each request.")
@click.option("--only", default="", help="Only the work whose name holds this.")
def main(model, device, tries, only):
    with serving("-m", model, "-m", "whisper-base", "--device", device) as url:
        sys.exit(not asyncio.run(measure(url, tries, only)))


if __name__ == "__main__":
    main()
