"""`tonearm compose`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tonearm
from tonearm.cli.console import load_options, model_files, overwrite_option, progress_bars

if TYPE_CHECKING:
    from tonearm.contracts.music import Progress
    from tonearm.tasks.music.composer import Composer

MODEL_OPTIONS = ("model", "planner", "lora", "lora_strength", "device", "weights", "kv_cache")
SOURCES = ("cover", "repaint", "extend", "extract", "lego", "complete")
RECORDINGS = (*SOURCES, "reference", "source", "understand")


def _interval(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return text and tuple(float(edge) for edge in text.split(":"))
    except ValueError:
        raise click.BadParameter("give two numbers, as in 12:18.5") from None


@click.command()
@click.argument("caption", required=False)
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    required=True,
    help="An audio file, or a .json file for the plan alone.",
)
@overwrite_option
@click.option(
    "--lyrics",
    metavar="FILE",
    help="A text file, or - for standard input.  [default: instrumental]",
)
@click.option("--encoding", help="The lyrics' encoding.  [default: detected]")
@click.option("--duration", type=float, help="In seconds, from 10 to 600.")
@click.option("--bpm", type=int)
@click.option("--key", help="Such as 'F# minor'.")
@click.option("--time-signature", help="2/4, 3/4, 4/4 or 6/8.")
@click.option("--language", help="Of the lyrics, such as en.")
@click.option("--seed", type=int)
@click.option("--takes", type=int, help="Make several, numbered in their names.")
@click.option("--reference", metavar="AUDIO", help="Borrow this recording's timbre.")
@click.option("--plan", metavar="FILE", help="Start from a plan or a recipe, not a caption.")
@click.option("--inspire", is_flag=True, help="Write a plan, lyrics too, from a few words.")
@click.option("--instrumental", is_flag=True, help="With --inspire, write no lyrics.")
@click.option(
    "--format", "reformat", is_flag=True, help="Write a plan with the caption and lyrics reworked."
)
@click.option("--understand", metavar="AUDIO", help="Write the plan of this recording.")
@click.option("--again", metavar="TAKE", help="Make a saved take again, from its recipe.")
@click.option("--source", metavar="AUDIO", help="With --again, the take's source if it has moved.")
@click.option("--retake", type=float, help="How far to stray from the seed's take, from 0 to 1.")
@click.option("--retake-seed", type=int)
@click.option("--cover", metavar="AUDIO", help="Play this song in the caption's style.")
@click.option(
    "--cover-strength", type=float, help="Share of steps that follow the source.  [default: 1]"
)
@click.option("--cover-noise", type=float, help="How close to the source to start.  [default: 0]")
@click.option("--quantise/--no-quantise", default=None, help="Without it, a cover stays closer.")
@click.option("--repaint", metavar="AUDIO", help="Make --span of this song anew.")
@click.option("--span", metavar="A:B", callback=_interval, help="In seconds.")
@click.option("--repaint-strength", type=float, help="From 0 to 1.  [default: 0.5]")
@click.option("--extend", metavar="AUDIO", help="Add --before or --after to this song.")
@click.option("--before", type=float, metavar="SECONDS")
@click.option("--after", type=float, metavar="SECONDS")
@click.option("--extract", metavar="AUDIO", help="Take --track out of this song (base models).")
@click.option("--lego", metavar="AUDIO", help="Make a --track to go with this (base models).")
@click.option("--complete", metavar="AUDIO", help="Add each --track to this (base models).")
@click.option("--track", "tracks", multiple=True, help="Such as vocals, drums or bass.")
@click.option(
    "--rewrite-caption", is_flag=True, default=None, help="Let the planner expand the caption."
)
@click.option("--use-planner/--no-planner", default=None)
@click.option("--temperature", type=float, help="The planner's.  [default: 0.85]")
@click.option("--top-k", type=int, help="The planner's.  [default: 0, all]")
@click.option("--top-p", type=float, help="The planner's.  [default: 0.9]")
@click.option("--plan-guidance", type=float, help="[default: 2]")
@click.option("--negative-prompt", help="What the planner is guided away from.")
@click.option("--max-prompt-tokens", type=int, help="[default: 4096]")
@click.option("--max-reasoning-tokens", type=int, help="[default: 512]")
@click.option("--max-lyric-tokens", type=int, help="[default: 2000]")
@click.option("--max-code-tokens", type=int, help="[default: 3000]")
@click.option("--steps", type=int, help="[default: 8 for turbo, else 50]")
@click.option("--shift", type=float, help="[default: 3 for turbo, else 1]")
@click.option("--sampler", metavar="euler|heun|sde")
@click.option("--dcw/--no-dcw", default=None, help="Wavelet correction.  [default: on for turbo]")
@click.option("--guidance", type=float, help="Not for turbo.  [default: 7]")
@click.option("--guidance-method", metavar="apg|adg")
@click.option(
    "--guidance-interval", metavar="A:B", callback=_interval, help="Of times, from 0 to 1."
)
@click.option(
    "-m", "--model", help="A name, a hub id or a checkpoints folder.  [default: ace-step]"
)
@click.option("--planner", help="0.6b, 1.7b, 4b or a folder.  [default: 1.7b]")
@click.option("--lora", metavar="PATH", help="A PEFT folder, or a ComfyUI or LoKr file.")
@click.option("--lora-strength", type=float, help="[default: 1]")
@load_options
def compose(output: str, overwrite: bool, **options: Any) -> None:
    """Make a song from CAPTION, or edit one. Each take's recipe is saved as OUT.json."""
    from tonearm.outputs import Outputs
    from tonearm.tasks.music.song import Recipe, claim_song, with_recipes

    options = {k: v for k, v in options.items() if v is not None and v != ()}
    flags = {name for name in ("inspire", "instrumental", "reformat") if options.pop(name)}
    is_plan = output.lower().endswith(".json")
    takes = options.pop("takes", None)
    paths = _numbered(output, takes) if takes and takes > 1 else [output]
    recipe = Recipe.load(options.pop("again")) if "again" in options else None
    inputs = with_recipes(options[name] for name in RECORDINGS if name in options)
    inputs += [options[name] for name in ("lyrics", "plan", "lora") if name in options]
    inputs += recipe.inputs if recipe else []
    outputs = Outputs([*inputs, *model_files(options.get("model"))], overwrite=overwrite)
    if is_plan:
        outputs.typed(output)
    for path in [] if is_plan else paths:
        claim_song(outputs, path, is_typed=len(paths) == 1)
    _read_lyrics(options)
    if recipe and (flags or is_plan):
        raise tonearm.Error("--again renders a take from its own plan, and plans nothing.")
    if is_plan and takes is not None:
        raise tonearm.Error("A .json output holds one plan, so --takes does not apply.")
    _refuse_unused_models(options, recipe is not None, is_plan)

    names_planner = "planner" in options
    with _composer(options, recipe.model if recipe else {}) as music, progress_bars() as progress:
        count = 1 if takes is None else takes
        if recipe:
            songs = music.remake(recipe, takes=count, progress=progress, **options)
        else:
            start, is_written = _starting_point(music, options, flags, is_plan, progress)
            if is_plan:
                plan = start if is_written else music.plan(start, progress=progress, **options)
                with outputs.write(output) as file:
                    plan.dump(file)
                return
            has_codes = isinstance(start, tonearm.Plan) and start.codes
            if names_planner and has_codes and not start.has_stale_codes:
                raise tonearm.Error("The plan has its codes, so --planner does not apply.")
            songs = music.compose_many(start, takes=count, progress=progress, **options)
    for song, path in zip(songs, paths, strict=True):
        song.write(outputs, path)
        retake_seed = song.recipe.settings.retake_seed
        retake = "" if retake_seed is None else f", retake seed {retake_seed}"
        click.echo(f"{path}: {song.duration:.1f} s, seed {song.seed}{retake}", err=True)
        if options.get("rewrite_caption"):
            click.echo(f"  {song.plan.caption}", err=True)


def _numbered(output: str, takes: int) -> list[str]:
    path = Path(output)
    return [
        str(path.parent / f"{path.stem}-{take}{path.suffix}")
        for take in range(1, min(takes, 100) + 1)
    ]


def _read_lyrics(options: dict[str, Any]) -> None:
    from tonearm.text.decode import read_file

    encoding = options.pop("encoding", None)
    if "lyrics" in options:
        path = options["lyrics"]
        options["lyrics"] = read_file(path, encoding)
        if not options["lyrics"].strip():
            name = "Standard input" if path == "-" else path
            raise tonearm.Error(f"{name} holds no lyrics; leave out --lyrics for an instrumental.")
    elif encoding:
        raise tonearm.Error("--encoding applies only to --lyrics.")


def _refuse_unused_models(options: dict[str, Any], is_again: bool, is_plan: bool) -> None:
    if is_plan and "lora" in options:
        raise tonearm.Error("A .json output renders nothing, so --lora does not apply.")
    unplanned = {"again": is_again, "no-planner": options.get("use_planner") is False}
    unplanned |= {name: name in options for name in SOURCES}
    for name, is_given in unplanned.items():
        if is_given and "planner" in options:
            raise tonearm.Error(f"--{name} plans nothing, so --planner does not apply.")


def _composer(options: dict[str, Any], recorded: dict[str, Any]) -> "Composer":
    """Unlike `tonearm.load`, this reads only the parts that the request needs."""
    from tonearm.catalog.resolve import resolve
    from tonearm.contracts.checkpoint import LoadOptions

    chosen = {name: options.pop(name, recorded.get(name)) for name in MODEL_OPTIONS}
    if recorded:  # A recipe's plan is done, so its planner need not be here.
        chosen["planner"] = None
    return tonearm.Composer(resolve(chosen.pop("model") or "ace-step"), LoadOptions(**chosen))


def _starting_point(
    music: "Composer", options: dict[str, Any], flags: set[str], is_plan: bool, progress: "Progress"
) -> tuple[Any, bool]:
    """A caption or a plan, and whether the planner has just written it."""
    starts = [name for name in ("caption", "plan", "understand") if name in options]
    if len(starts) > 1 or (flags and starts != ["caption"]) or {"inspire", "reformat"} <= flags:
        raise tonearm.Error(
            "Start from one of a caption, --plan and --understand; "
            "only a caption takes --inspire or --format."
        )
    if "instrumental" in flags and "inspire" not in flags:
        raise tonearm.Error("--instrumental applies only to --inspire; leave out --lyrics instead.")
    if "plan" in options:
        return tonearm.Plan.load(options.pop("plan")), False
    if not flags and "understand" not in options:
        return options.pop("caption", ""), False

    if not is_plan:
        raise tonearm.Error(
            "--inspire, --format and --understand write a plan; "
            "end the output's name in .json, then render it with --plan."
        )
    options["progress"] = progress
    if "understand" in options:
        return music.understand(options.pop("understand"), **options), True
    if "inspire" in flags:
        return music.inspire(
            options.pop("caption"), instrumental="instrumental" in flags, **options
        ), True
    return music.format(options.pop("caption"), **options), True
