"""A MathML formula as it would be typed on one line."""

import re

from turbohtml import Element, Text

from tonearm.text.books.html_tree import name_of
from tonearm.text.books.marks import power

_OTHER_NOTATIONS = "annotation", "annotation-xml"  # the same formula again
_INVISIBLE = re.compile("[\u2061-\u2064]")  # operators, such as the one between 2 and x in 2x


def typed_formula(math: Element) -> str:
    typed: dict[Element, str] = {}
    for element in reversed(list(math.iter_elements(include_self=True))):  # children first
        parts = [
            node.data.strip() if isinstance(node, Text) else typed.pop(node, "")
            for node in element
            if isinstance(node, Element) or (isinstance(node, Text) and node.data.strip())
        ]
        typed[element] = _typed(name_of(element), parts)
    return _INVISIBLE.sub("", typed[math])


def _typed(tag: str, parts: list[str]) -> str:
    match tag, parts:
        case "msup", [base, exponent]:
            return _raised(base, exponent)
        case "msubsup", [base, index, exponent]:
            return _raised(f"{base} {index}", exponent)
        case "mfrac", [above, below]:
            return f"{_grouped(above)}/{_grouped(below)}"
        case "msqrt", _:
            return f"√{_grouped(' '.join(parts))}"
        case "mroot", [base, degree]:
            return _raised(_grouped(base), f"1/{degree}")
    return "" if tag in _OTHER_NOTATIONS else " ".join(filter(None, parts))


def _raised(base: str, exponent: str) -> str:
    exponent = re.sub(r"^([-−]) ", r"\1", exponent)
    return base + (power(exponent) if any(map(str.isalnum, exponent)) else exponent)  # a prime


def _grouped(text: str) -> str:
    return f"({text})" if " " in text else text
