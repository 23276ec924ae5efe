"""Titles, initials and other abbreviations."""

import re

from tonearm.text.normalize.english.common import likely_stop, opens_sentence, stop
from tonearm.text.normalize.numbers import ROMAN
from tonearm.text.normalize.rules import Match, Rules, after, any_of, before, table

TITLES = table(
    """Mr=Mister, Mrs=Missus, Ms=Miz, Messrs=Messers, Mme=Madame, Mlle=Mademoiselle, Dr=Doctor,
    Prof=Professor, St=Saint, Mt=Mount, Capt=Captain, Col=Colonel, Gen=General, Lt=Lieutenant,
    Lieut=Lieutenant, Maj=Major, Sgt=Sergeant, Rev=Reverend, Hon=Honorable, Gov=Governor,
    Sen=Senator, Fr=Father, Pres=President, Ft=Fort, Cpl=Corporal, Adm=Admiral, MR=Mister,
    MRS=Missus, DR=Doctor"""
)
STREETS = table("St=Street, Dr=Drive")
ENDINGS = table(  # Their full stop may also be the sentence's.
    """etc=et cetera, &c=et cetera, Jr=Junior, Sr=Senior, Esq=Esquire, Ave=Avenue, Rd=Road,
    Blvd=Boulevard, Co=Company, Corp=Corporation, Inc=Incorporated, Ltd=Limited, Bros=Brothers,
    Dept=Department"""
)
LINKS = table(
    """e.g=for example, E.g=For example, i.e=that is, I.e=That is, vs=versus, cf=compare,
    viz=namely, sq=square, approx=approximately"""
)
COUNTED = table(  # These stand before a number.
    """no=number, nos=numbers, p=page, pp=pages, vol=volume, ch=chapter, chap=chapter, fig=figure,
    c=circa, ca=circa, ext=extension"""
)
OPENING = (
    rf"(?:{any_of(TITLES)}|vs|etc)\b|I\.[A-Z]"
    rf"|(?=[\w.]*\.)(?:{any_of(ENDINGS | LINKS)}|(?i:{any_of(COUNTED)})|[A-HJ-Z])\."
)
rule = Rules()


@rule(rf"({any_of(TITLES)})\.?")
def _title(match: Match) -> str | None:
    name, previous, word = match[1], before(match), after(match)
    is_name = len(word) == 1 or word in ("Who", "Will", "No") or not opens_sentence(word)
    is_before_name = word[:1].isupper() and is_name and not re.fullmatch(r"\d+[a-z]{2}", previous)
    if name in STREETS and not is_before_name and re.fullmatch(r"[A-Z\d]\w*", previous):
        return STREETS[name] + likely_stop(match)
    is_sure = match[0].endswith(".") or name in ("Ms", "Dr", "St", "Mt", "Prof", "Sgt", "Capt")
    return TITLES[name] if name in ("Mr", "Mrs") or (is_sure and is_before_name) else None


@rule(rf"({any_of(ENDINGS)})\.|(?<!/)(etc)")
def _ending(match: Match) -> str:
    return ENDINGS[match[1] or match[2]] + stop(match)


@rule(rf"({any_of(LINKS)})\.|(vs)")
def _link(match: Match) -> str:
    return LINKS[match[1] or match[2]]


@rule(rf"(?!no|C\.)(?<![.'’°])((?i:{any_of(COUNTED)}))\.(?= (?:\d|(?!I ){ROMAN}))")
def _counted(match: Match) -> str:
    return COUNTED[match[1].lower()]


@rule(r"(?<![&.])(?<!\w['’])(?:[A-Z]\. ?)*[A-Z]\.")
def _initials(match: Match) -> str | None:
    """Without the last full stop, at which a voice would pause."""
    letters, word = re.findall(r"\w", match[0]), after(match)
    if len(letters) > 1:
        return ".".join(letters) + stop(match)
    is_letter = letters == ["I"] or re.fullmatch("(?i)an?|vitamin|plan|grade", before(match))
    return letters[0] if word[:1].isupper() and not stop(match) and not is_letter else None


@rule(r"(?<!\S)&(?!\S)")
def _ampersand(match: Match) -> str:
    return "and"
