"""tonearm beside piper-tts on the same voice, in alternating runs so that drift hits both."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tonearm
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.catalog.resolve import resolve

RUNS = 7
REST = 0.1  # seconds. ONNX Runtime's threads spin after a run, which would slow the next one.
SHORT = "The ferry leaves at nine, unless the fog comes back."
LONG = " ".join(
    f"On the {day} day they {deed}, and then they waited for the tide to turn."
    for day in ("first", "second", "third", "fourth", "fifth")
    for deed in ("mended the nets", "painted the hull a darker green", "counted the boats", "slept")
)


def compare(name: str, ours, theirs) -> None:
    seconds = {ours: [], theirs: []}
    for _ in range(1 + RUNS):
        for run, times in seconds.items():
            time.sleep(REST)
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
    mine, peer = (statistics.median(times[1:]) for times in seconds.values())
    print(f"{name:28} tonearm {mine:6.3f} s   piper-tts {peer:6.3f} s   {peer / mine:.2f} times")


def command(*arguments):
    line = [sys.executable, "-m", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def main() -> None:
    from piper import PiperVoice  # After tonearm, which turns off ONNX Runtime's telemetry.

    checkpoint = resolve(DEFAULT_PIPER)
    graph = checkpoint.fetch() / checkpoint.files[1]
    tts, peer = tonearm.load(DEFAULT_PIPER), PiperVoice.load(graph)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.wav")
        for size, text in (("1 sentence", SHORT), ("20 sentences", LONG)):
            compare(
                f"library, {size}",
                lambda text=text: tts.speak(text),
                lambda text=text: list(peer.synthesize(text)),
            )
            compare(
                f"command, {size}",
                command("tonearm", "speak", text, "-m", DEFAULT_PIPER, "-o", out),
                command("piper", "-m", graph, "-f", out, "--", text),
            )


if __name__ == "__main__":
    main()
