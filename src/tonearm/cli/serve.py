"""`tonearm serve`"""

from typing import Any

import click

from tonearm.cli.console import load_options
from tonearm.errors import Error


def _pairs(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    parts = [[part.strip() for part in pair.partition("=")] for pair in pairs]
    if not all(map(all, parts)):
        raise click.BadParameter("give a name and a voice, as in alloy=ryan")
    return {name.lower(): voice for name, _, voice in parts}


@click.command()
@click.option("--host", help="Any but loopback needs a key.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 takes a free one.  [default: 8000]")
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    metavar="[NAME=]MODEL",
    help="Load this now, as the default for its task. Give it once for each model.",
)
@click.option(
    "--voice",
    "voices",
    multiple=True,
    metavar="NAME=VOICE",
    callback=_pairs,
    help="Point a name, such as alloy, at a voice.",
)
@click.option(
    "--api-key", envvar="TONEARM_API_KEY", show_envvar=True, help="What clients must send."
)
@click.option("--trust-network", is_flag=True, help="Let other machines in with no key.")
@click.option("--open-lists", is_flag=True, help="List speech models and voices with no key.")
@click.option("--allow-host", "allowed_hosts", multiple=True, help="Another name of this server.")
@click.option(
    "--allow-origin", "allowed_origins", multiple=True, help="A site whose pages may call it."
)
@click.option(
    "--wyoming",
    "wyoming_port",
    type=int,
    is_flag=False,
    flag_value=10200,
    metavar="[PORT]",
    help="Serve Home Assistant too.  [default port: 10200]",
)
@click.option(
    "--ray",
    is_flag=False,
    flag_value="local",
    metavar="[ADDRESS]",
    help="Run a replica on each GPU: of this machine, or of the Ray cluster at this address.",
)
@click.option("--replicas", type=click.IntRange(1), help="With --ray.  [default: one for each GPU]")
@click.option("--memory", type=float, metavar="GB", help="What all the models may take together.")
@click.option(
    "--idle",
    type=float,
    metavar="SECONDS",
    help="Unload a model after this long; 0 is never.  [default: 900, but never those of -m]",
)
@click.option("--drain", type=float, metavar="SECONDS", help="To finish at exit.  [default: 30]")
@click.option("--max-requests", type=int, help="In progress at once.  [default: 1024]")
@click.option("--max-sockets", type=int, help="Open at once.  [default: 1024]")
@click.option("--max-jobs", type=int, help="Queued or running.  [default: 64]")
@click.option("--max-text", type=int, help="Characters in a request.  [default: 100000]")
@click.option("--max-upload", type=int, metavar="MB", help="[default: 2048]")
@click.option(
    "--max-batch", type=int, help="Streams that a model runs at once; 1 keeps seeds exact."
)
@click.option("--random-weights", is_flag=True, help="Download nothing and make noise, for timing.")
@load_options
def serve(ray: str | None, replicas: int | None, **options: Any) -> None:
    """Serve OpenAI's audio and Realtime APIs, songs and Wyoming, and a studio for the browser."""
    from tonearm.server.settings import Settings

    settings = Settings(**{name: value for name, value in options.items() if value is not None})
    if replicas and not ray:
        raise Error("--replicas applies only to --ray.")

    from tonearm.server import cluster, run

    return cluster.serve(settings, ray, replicas) if ray else run.serve(settings)
