"""The symbols of units, and their names."""

import re

from tonearm.text.normalize.rules import any_of, table

_PREFIXES = table(
    """p=pico, n=nano, µ=micro, μ=micro, m=milli, c=centi, d=deci, h=hecto, k=kilo, K=kilo, M=mega,
    G=giga, T=tera, P=peta"""
)
# Each symbol with the prefixes that it is seen with. A dot stands for none.
_METRIC = table(
    """m .kcmµμn=meter, g .kmµμn=gram, l .mcdµμ=liter, L .mcdµμ=liter, s .mµμn=second,
    W .mkMGT=watt, Wh .kMGT=watt hour, V .mk=volt, A .mµμ=amp, Ah .m=amp hour, F pnµμ=farad,
    J .kM=joule, N .k=newton, Pa .hkMG=pascal, Hz .kMGT=hertz/hertz, cal k=calorie, mol .m=mole,
    B kKMGTP=byte, bit kMG=bit, bps .kKMG=bit per second/bits per second"""
)
UNITS = {
    prefix.strip(".") + symbol: "/".join(_PREFIXES.get(prefix, "") + n for n in names.split("/"))
    for entry, names in _METRIC.items()
    for symbol, prefixes in [entry.split()]
    for prefix in prefixes
} | table(
    """%=percent/percent, ¢=cent, °=degree, º=degree, °C=degree Celsius/degrees Celsius,
    °F=degree Fahrenheit/degrees Fahrenheit, lb=pound, lbs=pound, oz=ounce, fl oz=fluid ounce,
    ft=foot/feet, mi=mile, yd=yard, gal=gallon, tsp=teaspoon, tbsp=tablespoon, mcg=microgram,
    sec=second, secs=second, min=minute, mins=minute, h=hour, hr=hour, hrs=hour, ha=hectare,
    mph=mile per hour/miles per hour, kph=kilometer per hour/kilometers per hour,
    mpg=mile per gallon/miles per gallon, rpm=revolution per minute/revolutions per minute,
    bpm=beat per minute/beats per minute, fps=frame per second/frames per second,
    ppm=part per million/parts per million, psi=pound per square inch/pounds per square inch,
    mmHg=millimeter of mercury/millimeters of mercury, inHg=inch of mercury/inches of mercury,
    mbar=millibar, dB=decibel, hp=horsepower/horsepower, Nm=newton meter, lm=lumen, Ω=ohm,
    kΩ=kilo-ohm, MΩ=mega-ohm, KiB=kibibyte, MiB=mebibyte, GiB=gibibyte, TiB=tebibyte,
    atm=atmosphere, qt=quart, lx=lux/lux, N·m=newton meter, kW·h=kilowatt hour,
    px=pixel, kms=kilometer, kgs=kilogram, ㎡=square meter"""
)
UNITS |= {sign + scale: UNITS[f"°{scale}"] for sign in ("° ", "º", "˚") for scale in "CF"}
_LENGTH_WORD = r"(?:(?:kilo|centi|milli)?met(?:er|re)s?|miles?|yards?|foot|feet|inch(?:es)?)"
LENGTH = rf"(?:[kcmµμn]?m|ft|mi|yd|in|{_LENGTH_WORD})"
POWER = r"(?:[²³]|\^[23])(?!\w)"
UNIT = rf"(?:{LENGTH}(?:{POWER}|(?<=m)[23])|s{POWER}|in(?=\. [a-z])|{any_of(UNITS)})"
_PERIOD = "second|minute|hour|day|night|week|month|year|person"
PER = rf"(?P<per>(?:(?:/(?:{_PERIOD}|{UNIT})|[ ·](?:[ckm]?[mg]|[shL]|mol)⁻[¹²³])(?!\w)){{0,2}})"


def name_of(unit: str, is_plural: bool) -> str:
    """Of what `UNIT` matches."""
    if raised := re.fullmatch(r"(\D+?)\^?([²³23])", unit):
        name, is_square = name_of(raised[1], is_plural), raised[2] in "²2"
        if raised[1] == "s":
            return f"{name} {'squared' if is_square else 'cubed'}"
        return f"{'square' if is_square else 'cubic'} {name}"
    names = "inch/inches" if unit == "in" else UNITS.get(unit)
    return inflect(names.split("/"), is_plural) if names else unit


def inflect(names: list[str], is_plural: bool) -> str:
    """Of a singular, and its plural if that is not regular."""
    return (names[1] if len(names) > 1 else f"{names[0]}s") if is_plural else names[0]


def per(rates: str) -> str:
    """Of what `PER` matches."""
    units = re.sub(r"[ ·](\w+)⁻¹?", r"/\1", rates).split("/")[1:]
    return "".join(f" per {name_of(unit, is_plural=False)}" for unit in units)
