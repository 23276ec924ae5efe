"""Every example in the manual runs, and what its prose names exists.

Piper, Kokoro, Whisper and wav2vec2 are real. The large models are tiny ones under their real names.
"""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import miniaudio
import numpy as np
import pytest
from huggingface_hub import constants
from support import tiny, tiny_gguf
from support.examples import PAGES, SAID, Reader, examples_of, tokens_of
from support.serving import served
from support.tools import ROOT

import tonearm
from tonearm.audio import play
from tonearm.catalog.published import CATALOG
from tonearm.catalog.resolve import resolve
from tonearm.cli import cli
from tonearm.contracts.speech import Take
from tonearm.models.kokoro.voices import PUBLISHED
from tonearm.models.lfm3_audio import recognition
from tonearm.server import cluster, run
from tonearm.server.settings import is_loopback

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def link(cache, repo, revision, files):
    """Put files, given by name, where the hub's client keeps those that it has downloaded."""
    home, commit = cache / f"models--{repo.replace('/', '--')}", revision.replace("main", "0" * 40)
    for name, source in files.items():
        if not (path := home / "snapshots" / commit / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(source.resolve())
    (home / "refs").mkdir(exist_ok=True)
    (home / "refs/main").write_text(commit)


@pytest.fixture(scope="module")
def cache(tmp_path_factory, checkpoint, ace, lfm):
    """A hub cache that has the whole catalog."""
    cache, scratch = tmp_path_factory.mktemp("hub"), tmp_path_factory.mktemp("files")
    # Kokoro's voices are not on every mirror of the hub, and any numbers make a voice.
    np.random.default_rng(0).normal(0, 0.1, (510, 256)).astype("<f4").tofile(
        voice := scratch / "voice"
    )

    def stand_in(part):
        match part.family:
            case "qwen3_tts":
                return checkpoint(next(filter(part.repo.endswith, tiny.VARIANTS)))
            case "ace_step":
                own = ace / (part.subfolder or part.repo.partition("/")[2])
                usual = "acestep-v15-turbo" if part.needs else "acestep-5Hz-lm-1.7B"
                return own if own.exists() else ace / usual
            case "lfm3_audio":
                return lfm
            case "whisper":
                return resolve("whisper-base").fetch()

    for part in {part for model in CATALOG for part in (model, *model.needs)}:
        if folder := stand_in(part):
            files = {Path(part.subfolder, p.relative_to(folder)): p for p in folder.rglob("*.*")}
        else:
            files = {name: part.fetch([name]) / name for name in part.files}
        if part.family == "kokoro":
            files |= {f"voices/{name}.bin": voice for name in PUBLISHED}
        link(cache, part.repo, part.revision, files)
    packed = tiny_gguf.llama_cpp_lfm3(scratch, lfm).parent.glob("*.gguf")
    link(cache, "LiquidAI/LFM3-Audio-2B-GGUF", "main", {path.name: path for path in packed})
    return cache


@pytest.fixture(scope="module")
def home(tmp_path_factory, checkpoint, ace):
    """The models that the manual's reader has in folders of their own."""
    home = tmp_path_factory.mktemp("reader")
    (home / "acestep.cpp/models").mkdir(parents=True)
    tiny_gguf.acestep_cpp(home / "acestep.cpp/models", ace)
    shutil.copytree(checkpoint(), home / "models/Qwen3-TTS-finetuned")
    tiny_gguf.audio_cpp_qwen(home / "qwen3-tts-12hz-1.7b-customvoice-q8_0.gguf", checkpoint())
    return home


@pytest.fixture(scope="module")
def speech():
    with tonearm.load("en_US-ljspeech-medium") as tts:
        return tts.speak(SAID, seed=1)


@pytest.fixture
def machine(cache, home, speech, tmp_path, monkeypatch):
    """It is offline, with every model on disk, a mute loudspeaker and someone at its microphone."""
    monkeypatch.chdir(tmp_path)
    for path in home.glob("*.gguf"):
        shutil.copy(path, tmp_path)
    for name in ("HOME", "USERPROFILE", "TONEARM_HOME"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(play, "BACKENDS", [miniaudio.Backend.NULL])
    monkeypatch.setattr(play.Loudspeaker, "write", lambda *_: None)  # It would take real time.
    heard = [speech.resample(16_000).samples]
    monkeypatch.setattr(play.Microphone, "__iter__", lambda _: iter(heard))

    def briefly(take, *arguments, init=Take.__init__, **options):
        init(take, *arguments, **options)
        take.max_frames = take.max_frames or 12  # Random weights would never stop.

    def hear_it(model, clips, *rest, transcribe=recognition.transcribe):
        with suppress(tonearm.RunawayError):  # Nor would they stop writing.
            return transcribe(model, clips, *rest)
        return [SAID] * len(clips)

    def start_and_stop(settings):
        """Those for a network or a cluster go only as far as having their settings accepted."""
        if is_loopback(settings.host):
            given = {k: v for k, v in vars(settings).items() if v and "port" not in k}
            del given["drain"]
            with served(**given) as client:
                assert client.http.get("/ready").status_code == 200

    monkeypatch.setattr(Take, "__init__", briefly)
    monkeypatch.setattr(recognition, "transcribe", hear_it)
    monkeypatch.setattr(run, "serve", start_and_stop)
    monkeypatch.setattr(cluster, "serve", lambda *_: None)
    monkeypatch.setattr(cli.commands["bench"], "callback", lambda **_: None)  # It is full size.


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples_of(p))], ids=lambda p: p.stem)
def test_examples_run(page, machine, speech, subtests):
    with served() as client:
        reader = Reader(page, speech, client)
        for example in examples_of(page):
            with subtests.test(f"{page.name}:{example.line}"):
                reader.follow(example)


def spans_of(page, kind):
    return [span for token in tokens_of(page) for span in token.children or () if span.type == kind]


def options_of(command):
    own = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    return own.union(["--help"], *map(options_of, getattr(command, "commands", {}).values()))


@each_page
def test_commands_and_options_in_prose_exist(page):
    scripts = "".join(path.read_text("utf-8") for path in ROOT.glob("benchmarks/*.py"))
    for words in (span.content.split() for span in spans_of(page, "code_inline")):
        command, options = cli, {word for word in words if re.fullmatch(r"--[a-z-]+", word)}
        if words[0] == "tonearm":
            for word in filter(str.isalpha, words[1:3]):
                command = command.commands[word] if hasattr(command, "commands") else command
        elif words[0].startswith("--"):
            options -= set(re.findall(r"--[a-z-]+", scripts))
        else:
            continue
        assert options <= options_of(command), words


def anchors_of(page):
    tokens = tokens_of(page)
    titles = (tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    links = [span.attrs["href"] for span in spans_of(page, "link_open")]
    links += [span.attrs["src"] for span in spans_of(page, "image")]
    for name, _, anchor in (link.partition("#") for link in links if "://" not in link):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (name, anchor)


def test_the_readme_lists_every_page():
    links = {span.attrs["href"] for span in spans_of(PAGES[0], "link_open")}
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= links
