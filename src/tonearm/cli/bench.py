"""`tonearm bench`"""

import json
from typing import Any

import click

from tonearm.cli.console import load_options

LABELS = {
    "load_s": "load, s",
    "first_request_s": "first request, with its compiles, s",
    "first_audio_ms": "first audio, ms",
    "first_audible_ms": "first audio past the opening 80 ms, ms",
    "late_stream_x": "one stream, 2,000 positions in, x",
    "warm_up_s": "warming up for many, s",
    "stream_x": "one stream, x",
    "offline_x": "one text, not streamed, x",
    "one_peak_gb": "peak memory for one, GB",
    "many_streams_x": "many streams, x",
    "many_offline_x": "many texts, not streamed, x",
    "many_peak_gb": "peak memory for many, GB",
    "first_turn_ms": "first audio of the first turn, ms",
    "fifth_turn_ms": "first audio of the fifth turn, ms",
    "reply_x": "one reply, x",
    "many_replies_x": "many conversations, x",
    "many_first_turn_ms": "their median first audio, all starting at once, ms",
    "transcription_x": "transcribing a turn, x",
    "long_transcription_x": "transcribing a long recording, x",
    "song_s": "one song, s",
    "with_metadata_s": "one song whose metadata the planner chooses, s",
    "takes_s": "many takes, s",
}


@click.command()
@click.argument("model", required=False)
@click.option("--streams", type=click.IntRange(1, 4096), help="[default: 512 on a GPU, else 4]")
@click.option(
    "--frames", type=click.IntRange(1), help="For each request.  [default: 150 on a GPU, else 25]"
)
@click.option("--duration", type=float, help="Of a song, or of a recording to transcribe.")
@click.option("--takes", type=click.IntRange(1), help="[default: 8 on a GPU, else 1]")
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
@load_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def bench(model: str | None, as_json: bool, **options: Any) -> None:
    """Time a model from the catalog. Large ones get random weights, and need no download."""
    from tonearm.tasks import bench

    report = bench.bench(model, **options)
    if as_json:
        return click.echo(json.dumps(report, indent=2))
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    for name in ("model", "machine"):
        click.echo(f"{name}: {report[name]}")
    click.echo(f"versions: {versions}\nmethod: {report['method']}\n")
    for name, value in report["results"].items():
        label = LABELS.get(name) or f"  of which {name.removesuffix('_s')}, s"
        click.echo(f"{value:10.2f}  {label}")
    return None
