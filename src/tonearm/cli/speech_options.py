"""The options that `speak` and `narrate` share."""

from typing import Any

import click

import tonearm
from tonearm.cli.console import together
from tonearm.errors import Error
from tonearm.text.ipa import FENCE

speech_options = together(
    click.option("--encoding", help="The text's encoding.  [default: detected]"),
    click.option("-m", "--model", help="A name from `tonearm models list`, a hub id or a path."),
    click.option("--voice", help="A saved voice or one of the model's, such as ryan."),
    click.option("--clone", metavar="AUDIO", help="Speak in the voice of this recording."),
    click.option("--clone-text", help="The words in that recording.  [default: transcribed]"),
    click.option("--style", help="How to speak. Without --voice, it describes the voice."),
    click.option("--language", help="A code or name, such as en or German.  [default: auto]"),
    click.option("--speed", type=float, help="From 0.25 to 4, at the same pitch.  [default: 1]"),
    click.option("--seed", type=int, help="Makes the result repeat."),
    click.option("--temperature", type=float, help="0 always takes the likeliest choice."),
    click.option(
        "--normalize/--no-normalize",
        default=True,
        help="Write out English numbers, dates and abbreviations first.  [default: on]",
    ),
    click.option("--pronunciations", metavar="FILE", help="Lines such as `nginx = engine x`."),
    click.option(
        "--cast",
        metavar="NAME=VOICE",
        multiple=True,
        help="The voice for a script's lines that begin `NAME:`. Give one for each speaker.",
    ),
    click.option("--dry-run", is_flag=True, help="Print what would be said, and make no sound."),
)


def resolve_options(options: dict[str, Any]) -> None:
    """Turn those that are files or pairs into what the library takes."""
    from tonearm.text.decode import read_file
    from tonearm.text.normalize.pronunciations import parse_pairs

    if path := options["pronunciations"]:
        options["pronunciations"] = parse_pairs(read_file(path), path)
    pairs = [entry.partition("=")[::2] for entry in options["cast"]]
    if not all(name.strip() and voice.strip() for name, voice in pairs):
        raise Error("Give each of the cast as NAME=VOICE.")
    if len(dict(pairs)) < len(set(pairs)):
        raise Error("A speaker in the cast has two voices.")
    options["cast"] = dict(pairs) or None
    clone, text = options.pop("clone"), options.pop("clone_text")
    if clone is None:
        if text is not None:
            raise Error("--clone-text needs the recording that it belongs to, in --clone.")
    elif options["voice"] is not None:
        raise Error("Give either --voice or --clone, not both.")
    else:
        options["voice"] = tonearm.Voice.from_audio(clone, text, device=options["device"])


def script_line(piece: Any, has_cast: bool) -> str:
    pause = f"[pause {piece.pause:g}s] " if piece.pause else ""
    text = pause + piece.text.replace(FENCE, "")
    return f"{piece.speaker.title()}: {text}" if has_cast else text
