"""Capitals that are a word in one place and letters in another.

A voice says other words in capitals as words, so they are left as they are.
"""

import re

from tonearm.text.normalize.rules import Match, Rules, after, before, is_followed_by

OPENING = r"(?:IT|US|WHO)\b"
_DETERMINER = re.compile("(?i)the|an?|my|y?our|their|its|his|former")
_NAMED = (  # by the letters, and never by the pronoun
    r"(?i)(?:-based| (?:army|navy|air|government|president|senate|congress|embassy|military|troops"
    r"|dollars?|economy|citizens?|officials?|states?|marines|postal|departments?|firms?|staff"
    r"|systems?|services|team|industry|sector|manager|director|infrastructure|company"
    r"|budgets?|projects?|support|security|sanctions|elections?))\b"
)
_SHOUTED = re.compile(r"(?!(?:US|UK|EU|UN|AI|USA)$)(?=.*[AEIOUY])[A-Z][A-Z'’]+")
_OPENS_STORY = r"(?:['’][A-Za-z]| (?:was|is|had|seem|happened|began|would|must|may)\w*\b)"
rule = Rules()


@rule("IT['’](?:S|LL|D)")
def _in_lower_case(match: Match) -> str:
    return match[0].lower() if before(match)[-1:].isalpha() else match[0].capitalize()


@rule("IT|US")
def _pronoun(match: Match) -> str | None:
    previous, is_it = before(match), match[0] == "IT"
    if _DETERMINER.fullmatch(previous) or is_followed_by(match, _NAMED):
        return None
    if not is_it and previous != "OF" and is_followed_by(match, r" (?:WILL|IS|HAS|SAYS)\b"):
        return None
    # "Us" never begins a clause. Many books print a chapter's first word in capitals.
    is_shouted = _SHOUTED.fullmatch(previous) or (is_it and _SHOUTED.fullmatch(after(match)))
    opens_story = is_it and not previous and is_followed_by(match, _OPENS_STORY)
    return _in_lower_case(match) if is_shouted or opens_story else None


@rule("WHO")
def _organisation(match: Match) -> str | None:
    return "W.H.O" if before(match) in ("the", "The") else None
