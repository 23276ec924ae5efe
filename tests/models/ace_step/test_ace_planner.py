"""The planner's prompts and rules, against records made with ACE-Step's own code."""

import json
import lzma
from dataclasses import replace

import pytest
from support.tools import shared

import tonearm
from tonearm import Plan
from tonearm.contracts.music import SongRequest
from tonearm.contracts.song_plan import KEYS, LANGUAGES
from tonearm.models.ace_step import prompts
from tonearm.models.ace_step.constraints import Rules, Writer
from tonearm.text.tokenizer import QwenTokenizer

OURS = {theirs: ours for ours, theirs in prompts.FIELDS.items()}


def derived(name):
    return json.loads(shared(f"ace-step/derived/{name}.json").read_bytes())


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    for name in ("vocab.json", "merges.txt"):
        packed = shared(f"ace-step/published/acestep-5Hz-lm-1.7B/{name}.xz").read_bytes()
        (folder / name).write_bytes(lzma.decompress(packed))
    return Rules(prompts.Prompts(QwenTokenizer(folder)))


def test_planner_prompts_have_the_recorded_ids(rules):
    writer, recorded = rules.prompts, derived("prompts")
    for case in recorded["planner"]:
        prompt = writer.chat(
            prompts.FROM_CODES, f"# Caption\n{case['caption']}\n\n# Lyric\n{case['lyrics']}\n"
        )
        assert prompt == case["phase1"]["ids"]
        plan = Plan(case["caption"], case["lyrics"])
        assert (writer.song(plan) == prompt) == (case["lyrics"] == case["lyrics"].strip())

        values = {OURS[name]: value for name, value in case["metadata"].items()}
        settled = replace(plan, **values)
        values["time_signature"] = settled.time_signature
        assert prompt + writer.reasoning(values) == case["phase2_cond"]["ids"]
        unguided = writer.chat(prompts.FROM_CODES, "NO USER INPUT") + writer.reasoning({})
        assert unguided == case["phase2_uncond"]["ids"]

    other, rough = recorded["planner_other"], prompts.described(Plan("rock", "[Verse]\nhi"))
    assert writer.chat(prompts.FORMAT, rough) == other["format"]["ids"]
    assert (
        writer.chat(prompts.INSPIRE, "a sad piano waltz\n\ninstrumental: true")
        == other["inspire"]["ids"]
    )


def test_the_real_request_gives_70_and_167_tokens(rules):
    request = json.loads(shared("ace-step/requests/request0.json").read_bytes())
    plan = Plan(request["caption"], request["lyrics"], 83, 88, "G major", 4, "fr")
    caption = rules.prompts.caption(prompts.instruction(SongRequest(), has_codes=True), plan, 88)
    lyrics, recorded = rules.prompts.lyrics(plan), derived("prompts")["dit_request0"]
    assert (len(caption), len(lyrics)) == (70, 167)
    assert (caption, lyrics) == (recorded["text"]["ids"], recorded["lyric"]["ids"])


def test_the_prefix_maps_are_the_recorded_ones(rules):
    def flatten(tree, path=()):
        yield ",".join(map(str, path)), sorted(tree)
        for token, rest in tree.items():
            if token != rules.newline:
                yield from flatten(rest, (*path, token))

    for name, recorded in derived("phase1_prefix_maps").items():
        assert dict(flatten(rules.tree(OURS.get(name, "time_signature"), 600))) == recorded


@pytest.mark.parametrize("case", range(3))
def test_the_recorded_traces_are_followed_token_by_token(rules, case):
    trace = derived("phase1_traces")[case]
    steps, writer, read = trace["steps"], Writer(rules, []), []
    skipped = {"genres", "caption"} if trace["skip_caption"] else {"genres"}
    fields = [name for name in prompts.FIELDS if name not in skipped]
    writing = writer.metadata(fields, trace["user_metadata"], 600, 512)
    with pytest.raises(StopIteration) as stop:
        question = next(writing)
        while True:
            read += question.feed
            step = steps[len(read)]
            if question.is_allowed and not question.is_greedy:
                assert list(question.ids) == step["allowed"]
            assert (step["token"] in question.ids) == question.is_allowed
            question = writing.send(step["token"])
    assert [*read, *writer.unread, rules.prompts.im_end] == [step["token"] for step in steps]
    values = {prompts.FIELDS[name]: str(value) for name, value in stop.value.value.items()}
    assert values == {name: str(value) for name, value in trace["parsed"].items()}


def written(rules, writing, *parts):
    """The result when the planner draws these texts and tokens."""
    tokens = [t for p in parts for t in (rules.tokenizer.encode(p) if isinstance(p, str) else [p])]
    with pytest.raises(StopIteration) as stop:
        for token in [None, *tokens]:
            writing.send(token)
    return stop.value.value


def test_a_folded_caption_ends_where_the_next_field_begins(rules):
    folded = " 'Jazz: it''s slow.\n  Brushed drums.'\nduration: 90\n"
    assert written(rules, Writer(rules, []).line(99), folded) == "Jazz: it's slow. Brushed drums."


@pytest.mark.parametrize("header", ["", "# Lyric\n", "# Languages\nen\n\n# Lyric\n"])
@pytest.mark.parametrize("lyrics", ["[Verse]\n# Lyric\nLa", ""])
def test_the_planners_headings_are_not_sung(rules, header, lyrics):
    text = f"\n\n{header}{lyrics}".rstrip()
    assert (
        written(rules, Writer(rules, []).lyrics(99), text, rules.prompts.im_end).strip() == lyrics
    )


def test_metadata_from_random_weights_always_parses_and_stays_in_range(music):
    options = dict(instrumental=True, max_reasoning_tokens=6, temperature=20.0)
    plans = [music.inspire("rain", seed=seed, **options) for seed in range(60)]
    for plan in plans:
        assert 30 <= plan.bpm <= 300 and 10 <= plan.duration <= 600 and plan.caption
        assert plan.key in KEYS and plan.language in LANGUAGES and plan.lyrics == "[Instrumental]"
    assert {plan.time_signature for plan in plans} == {2, 3, 4, 6}
    assert len({plan.bpm for plan in plans}) > 30 and len({plan.key for plan in plans}) > 15


def test_what_the_musician_gave_is_kept(music):
    given = dict(language="English", bpm=84, duration=10.5)
    plan = music.plan("sparse country ballad", "Oh  the road\r\n", seed=1, **given)
    assert (plan.caption, plan.lyrics) == ("sparse country ballad", "Oh the road")
    assert (plan.language, plan.bpm, plan.duration, len(plan.codes)) == ("en", 84, 10.5, 52)
    assert plan.key and plan.time_signature and max(plan.codes) < 64000

    rewritten = music.plan(plan, rewrite_caption=True, max_reasoning_tokens=9, seed=1)
    assert rewritten.caption != plan.caption
    assert replace(rewritten, caption=plan.caption, codes=plan.codes) == plan


def test_a_caption_that_the_planner_makes_too_long_is_cut_with_a_warning(music, caplog):
    song = music.compose("pop", duration=10, rewrite_caption=True, top_k=1, seed=1)
    assert song.plan.caption != "pop" and "caption was cut" in caplog.text


@pytest.mark.parametrize(
    "setting",
    [
        dict(temperature=2),
        dict(top_k=2),
        dict(top_p=0.1),
        dict(plan_guidance=5),
        dict(negative_prompt="drums"),
        dict(seed=2),
    ],
    ids=str,
)
def test_every_planner_setting_has_an_effect(music, setting):
    plan = Plan("pop", bpm=90, duration=10, key="C", time_signature=4)
    assert music.plan(plan, **{"seed": 1} | setting).codes != music.plan(plan, seed=1).codes


def test_the_limits_on_tokens(music):
    assert all(music.plan("pop", max_code_tokens=60, seed=n).duration <= 12 for n in range(3))
    with pytest.raises(tonearm.Error, match="needs 100 codes, over max_code_tokens of 60"):
        music.plan("pop", duration=20, max_code_tokens=60)
    with pytest.raises(tonearm.Error, match="over max_prompt_tokens of 20"):
        music.plan("pop", max_prompt_tokens=20)


def test_format_and_understand_write_captions_and_lyrics(music, caplog):
    short = dict(max_reasoning_tokens=8, max_lyric_tokens=12, temperature=2.0, seed=1)
    plan = music.format("rock", "hi", bpm=120, **short)
    assert plan.caption != "rock" and plan.lyrics != "hi" and plan.genres and plan.bpm == 120
    assert "cut at the limit of 12 tokens" in caplog.text and plan.codes is None

    heard = music.understand(list(range(50)), **short)
    assert heard.codes == tuple(range(50)) and heard.duration == 10 and heard.caption and heard.key
    assert music.understand(list(range(9000, 9050)), **short).codes != heard.codes
