"""The words of an SRT, WebVTT or SBV file, without its numbers, times and tags."""

import html
import re

from tonearm.text.pieces import SENTENCE_END

LINES_A_CUE = 8  # Text with fewer timings than one in so many lines only quotes them.
_TIME = r"-?\d{1,4}(?: ?[:.,] ?\d{1,6}){1,3}"
_TIMING = re.compile(
    rf"(?:\d{{1,9}}\s+)?{_TIME}\s*(?:-{{1,3}}|[–—]) ?(?:>|&gt;)\s*{_TIME}(?:\s.*)?"
    r"|\d+:\d\d:\d\d\.\d+,\d+:\d\d:\d\d\.\d+"  # SubViewer's, which YouTube writes
)
_NOT_A_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")  # how a block of WebVTT begins
_TAG = re.compile(
    r"""
      <rt>[^<]{0,200}                                 # the reading of a ruby
    | </?(?:[bisuvc]|font|span|lang|ruby|rt|em|strong)
      (?:\.[^<>]{0,200}|\s+[\w-]+\s?=[^<>]{0,200}|\s*)>  # with classes or values, unlike a<b or c>d
    | <(?:v|lang)\s[^<>]{0,200}>                      # a speaker or a language
    | <[\d:.]{5,15}>                                  # a word's time
    | \{\\[^{}]{0,200}\} | \{/?[biu]\} | \u2060       # styles from other formats
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BREAK = re.compile(r"<br ?/?>|\\[Nh]")


def cue_texts(text: str) -> list[str] | None:
    """What each cue shows, in lines. None if the text is not subtitles."""
    lines = [line.strip() for line in re.split(r"\r{0,3}\n|\r", text.replace("\ufeff", ""))]
    if not any(lines[1::2]) or not any(lines[::2]):  # Every line end was doubled.
        lines = lines[::2] if any(lines[::2]) else lines[1::2]
    filled = [line for line in lines if line]
    timings = [index for index, line in enumerate(lines) if _is_timing(line)]
    is_webvtt = bool(filled) and filled[0].upper().startswith("WEBVTT")
    if not timings or not (is_webvtt or len(timings) * LINES_A_CUE >= len(filled)):
        return None
    cues = []
    for number, (start, end) in enumerate(zip([-1, *timings], [*timings, None], strict=True), 1):
        cue = lines[start + 1 : end]
        if end is not None:
            cue = _without_name(cue, number, is_webvtt)
        if is_webvtt:
            cue = _without_other_blocks(cue) if start >= 0 else []
        cues.append(_shown(cue))
    return [cue for cue in cues if cue]


def running_text(cues: list[str]) -> str:
    """To be read aloud: a sentence goes on through its cues, and its end ends a paragraph."""
    ended = (SENTENCE_END.search(cue[-8:]) or cue.endswith(("]", "♪")) for cue in cues)
    return "".join(cue + ("\n\n" if end else "\n") for cue, end in zip(cues, ended, strict=True))


def without_cue_syntax(text: str) -> str:
    """Subtitles as running text, and any other text as it is."""
    cues = cue_texts(text)
    return text if cues is None else running_text(cues)


def _is_timing(line: str) -> bool:
    return ":" in line and bool(_TIMING.fullmatch(line))


def _without_name(lines: list[str], number: int, is_webvtt: bool) -> list[str]:
    """The lines up to the timing of the cue with this number, less the one that names it."""
    last = max((index for index, line in enumerate(lines) if line), default=None)
    if last is None:
        return lines
    is_adjacent = last == len(lines) - 1
    is_apart = last > 0 and not lines[last - 1]
    if lines[last].rstrip(".").isdecimal():
        is_name = is_adjacent or (not is_webvtt and lines[last] == str(number))
    else:
        is_name = is_webvtt and is_adjacent and is_apart
    return lines[:last] if is_name else lines


def _without_other_blocks(lines: list[str]) -> list[str]:
    first, *others = "\n".join(lines).split("\n\n")
    return [first, *(block for block in others if not _NOT_A_CUE.match(block.lstrip()))]


def _shown(lines: list[str]) -> str:
    text = html.unescape(_TAG.sub("", _BREAK.sub("\n", "\n".join(lines))))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
