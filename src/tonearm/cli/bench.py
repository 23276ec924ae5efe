"""`tonearm bench`"""

import json
from typing import Any

import click

from tonearm.cli.console import device_option, weights_option

LABELS = {
    "load_s": "load, s",
    "first_request_s": "first request, with its compiles, s",
    "first_audio_ms": "first audio, ms",
    "stream_x": "one stream, x",
    "offline_x": "one text, not streamed, x",
    "one_stream_peak_gb": "peak memory for one, GB",
    "many_streams_x": "many streams, x",
    "many_offline_x": "many texts, not streamed, x",
    "many_streams_peak_gb": "peak memory for many, GB",
}


@click.command()
@click.argument("model", required=False)
@click.option("--streams", type=click.IntRange(1, 4096), help="[default: 128 on a GPU, else 4]")
@click.option("--frames", type=int, help="For each request.  [default: 150 on a GPU, else 25]")
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
@device_option
@weights_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def bench(model: str | None, as_json: bool, **options: Any) -> None:
    """Time a model from the catalog. Qwen3-TTS gets random weights, so nothing is downloaded."""
    from tonearm.tasks import bench

    report = bench.bench(model, **options)
    if as_json:
        return click.echo(json.dumps(report, indent=2))
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    for name in ("model", "machine"):
        click.echo(f"{name}: {report[name]}")
    click.echo(f"versions: {versions}\nmethod: {report['method']}\n")
    for name, value in report["results"].items():
        click.echo(f"{value:10.2f}  {LABELS.get(name, name)}")
    return None
