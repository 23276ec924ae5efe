"""Capitals, numerals, codes, units and signs, in English and in other languages."""

import pytest
from support.saying import said, timed

from tonearm.text.languages import NAMES
from tonearm.text.pieces import split

ENGLISH = """
IT WAS DARK WHEN SHE SAW US there | It WAS DARK WHEN SHE SAW us there
GIVE IT TO US! IT'S OURS | GIVE it TO us! It's OURS
IT was a cold day, says the WHO | It was a cold day, says the W.H.O
Rocky IV, Saturn V, Act Ⅸ | Rocky four, Saturn five, Act nine
Super Bowl LVIII, stage III, an IV drip | Super Bowl fifty-eight, stage three, an I.V drip
King Haakon VII, Charles the XII | King Haakon the Seventh, Charles the twelfth
Queen Elizabeth I was there | Queen Elizabeth the First was there
see chapter xiv (ii), MCMXCIV | see chapter fourteen (two), nineteen ninety-four
Chapter 01, Track 007, Agent 007 | Chapter one, Track seven, Agent zero zero seven
Your login code is 730516. | Your login code is seven three zero five one six.
73051 is your code | seven three zero five one is your code
The PIN for the door is 1984 | The PIN for the door is one nine eight four
Code 730 516 expires soon | Code seven three zero, five one six expires soon
Order #48213, code XK92 | Order number four eight two one three, code X.K nine two
a card ending in 4242 | a card ending in four two four two
a war ending in 1945 | a war ending in nineteen forty-five
The code is 4821 lines | The code is four thousand eight hundred twenty-one lines
Call 911. Dial 988. | Call nine one one. Dial nine eight eight.
They called 250 people | They called two hundred fifty people
Room 101, flight BA2490 | Room one oh one, flight B.A twenty-four ninety
742 West Elm Street, 221B | seven forty-two West Elm Street, two twenty-one B
1013 hPa, 60 W | one thousand thirteen hectopascals, sixty watts
12V, a 13 A fuse, seat 12A | twelve volts, a thirteen amp fuse, seat twelve A
80 mAh, 2 L, 1 h | eighty milliamp hours, two liters, one hour
9.8 m/s², 5 mg/kg | nine point eight meters per second squared, five milligrams per kilogram
1/2 tsp, 2 million km | one half teaspoon, two million kilometers
Wait 5s. Go to 40° W | Wait five seconds. Go to forty degrees W
10⁻³, 1000², 2^10 | ten to the minus three, one thousand squared, two to the power of ten
in m², 40 miles², $5/ft² | in square meters, forty square miles, five dollars per square foot
3 × 10⁸ m, 2e-3 | three times ten to the power of eight meters, two times ten to the minus three
mc², (a+b)³, x^(n+1) | mc squared, (a+b) cubed, x to the power of n plus one
if x<y and y>z | if x less than y and y greater than z
p<0.5, n >= 3 | p less than zero point five, n greater than or equal to three
2*3*4, 9-3=6, ~5 | two times three times four, nine minus three=six, about five
Press [1] or a[0] | Press [one] or a[zero]
–5, (−5), x=-5, $-5 | minus five, (minus five), x=minus five, minus five dollars
-1/2, -$5 million | minus one half, minus five million dollars
Use 730516 to log in | Use seven three zero five one six to log in
Part III of Henry V. It took 1h 30m | Part three of Henry the Fifth. It took one hour thirty minutes
**20**-30 or *this*(one) | twenty to thirty or this(one)
code 9A2 | code nine, A, two
# of eggs: 12 | number of eggs: twelve
€1.250,50 or R$2 | one thousand two hundred fifty euros and fifty cents or two reais
1 200 300 men | one million two hundred thousand three hundred men
500-1250 dollars | five hundred to one thousand two hundred fifty dollars
a 175B model | a one hundred seventy-five B model
250 High Court cases | two hundred fifty High Court cases
Question 04, Mark 4:9, Ratio 4:9 | Question four, Mark four, nine, Ratio four to nine
x = 3 - 2, y - 1 = 0, 5 - 9 men | x = three minus two, y minus one = zero, five - nine men
2x²y³, the radius², 20º | two x squared y cubed, the radius squared, twenty degrees
① Open ❷ Shut | one Open two Shut
1,00,000 or $5 bn | one hundred thousand or five billion dollars
"""
UNCHANGED = [
    "The US Navy hired an IT firm. THE US ARMY has NASA IT staff. US GDP rose.",
    "Malcolm X wore size XL. Press V to paste. John V Smith has a CD of the CLI.",
    "Use List<String> or Map<K, V>, File > Open, and a -> b. Dear <your name>, hello.",
    "After the war² came Ca²⁺, M*A*S*H and /etc/motd in a <code> or <div> tag.",
]
OTHERS = """
fr | Il fait -5 degrés, (−0,5), –3 | Il fait moins 5 degrés, (moins 0,5), moins 3
es | Hace -5 grados, de 3-5 | Hace menos 5 grados, de 3-5
it | Fa (-5) | Fa (meno 5)
hi | तापमान -5 है | तापमान ऋण 5 है
zh | 温度-5度，第Ⅳ章 | 温度负5度，第4章
ur | -5 | منفی 5
fr | Louis XIV, Charles X, rayons X | Louis quatorze, Charles dix, rayons X
fr | François Ier, le XIXe siècle | François premier, le dix-neuvième siècle
fr | Le chapitre 01 | Le chapitre 1
es | Felipe VI e Isabel II, siglo XXI | Felipe sexto e Isabel segunda, siglo XXI
de | Ludwig XIV. las Faust II | Ludwig der Vierzehnte las Faust 2
fr | 10⁻³ < 10² | 10 puissance moins 3 inférieur à 10 au carré
"""


@pytest.mark.parametrize("row", ENGLISH.strip().splitlines())
def test_english_expressions(row):
    written, expected = row.split(" | ")
    assert said(written) == expected


@pytest.mark.parametrize("text", UNCHANGED)
def test_what_only_looks_like_one_is_left_alone(text):
    assert said(text) == text


@pytest.mark.parametrize("row", OTHERS.strip().splitlines())
def test_signs_and_numerals_in_other_languages(row):
    language, written, expected = row.split(" | ")
    assert said(written, language) == expected
    assert said(written, language, normalize=False) == written


@pytest.mark.parametrize("language", [*NAMES, "hi", "nb", "eu"])
def test_every_language_has_a_word_for_any_minus_sign(language):
    (reading,) = {said(f"{sign}5", language) for sign in "-−–‑－"}
    assert reading[0].isalpha()
    assert reading.endswith(said("5", language)) and reading != said("5", language)


@pytest.mark.parametrize("marks", ["* * * *", "***", "⁂", "~ ~ ~", "• • •", "====="])
def test_a_scene_break_within_a_line_is_a_pause(marks):
    assert timed(split(f"the doctor {marks} and", 250, "en")) == [(0, "the doctor"), (0.6, "and")]
    assert said("Press * to go on") == "Press * to go on"


@pytest.mark.parametrize(
    "text",
    [
        "The tide went out\\\nBoats lay still\\\r\nGulls came down",
        "The tide went out\nThe boats lay still\nGulls came down",
    ],
)
def test_a_line_of_verse_ends_with_a_short_pause(text):
    pieces = split(text, 250, "en")
    assert [piece.pause for piece in pieces] == [0, 0.2, 0.2]
    assert pieces[0].text == "The tide went out"


def test_wrapped_prose_is_not_verse():
    assert len(split("She wrote a letter to\nMary, and later on\nI read it.", 250, "en")) == 1
