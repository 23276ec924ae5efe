"""The Models view."""

import re
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect
from support import kokoro, tiny_whisper
from support.browser import Tab
from support.hub import publish, stand_in_hub
from support.serving import served
from support.tools import eventually

from tonearm.catalog.published import CATALOG, DEFAULT_PIPER
from tonearm.catalog.resolve import resolve
from tonearm.server.state import downloads
from tonearm.server.state.model_names import Model

pytestmark = pytest.mark.slow
WHISPER, WEIGHTS = "whisper-medium", "model.safetensors"


def row_of(tab, name):
    heading = tab.page.get_by_role("heading", name=name, exact=True)
    return tab.view.get_by_role("listitem").filter(has=heading)


@pytest.fixture
def real_files():
    """Of the families that have no tiny checkpoint. They are found before the hub is replaced."""
    piper = resolve(DEFAULT_PIPER)
    return (
        [piper.fetch() / name for name in piper.files],
        resolve("wav2vec2").fetch(),
        kokoro.folder(),
    )


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path / "home"))
    with stand_in_hub(tmp_path / "hub") as hub:
        folder = tiny_whisper.write_checkpoint(tmp_path / "whisper")
        for checkpoint in (entry for entry in CATALOG if entry.family == "whisper"):
            publish(hub, checkpoint, folder)
        yield hub
    shutil.rmtree(tmp_path)  # It is a gigabyte.


@pytest.fixture
def fresh(browser, hub):
    """A tab on a server that has no model on disk."""
    with served(device="cpu") as server, closing(Tab(browser, server.url)) as tab:
        tab.server = server
        tab.open("models")
        yield tab


@pytest.fixture
def everything(real_files, hub, checkpoint, ace, lfm):
    piper, wav2vec2, kokoro_folder = real_files
    folders = {"wav2vec2": wav2vec2, "kokoro": kokoro_folder, "lfm3_audio": lfm}
    for entry in CATALOG:
        if entry.family == "piper":
            hub.files |= zip(entry.files, piper, strict=True)
        elif entry.family == "qwen3_tts":
            publish(hub, entry, checkpoint(entry.repo.removeprefix("Qwen/Qwen3-TTS-12Hz-")))
        elif entry.needs:
            publish(hub, entry, ace / f"acestep-v15-{'turbo' if 'turbo' in entry.name else 'base'}")
        elif entry.family in folders:
            publish(hub, entry, folders[entry.family])
    for part in resolve("ace-step").needs:
        publish(hub, part, ace / part.subfolder)


def test_every_model_goes_from_an_empty_cache_to_loaded_and_back(everything, fresh):
    names = [entry.name for entry in CATALOG if Model.of(entry).tasks]
    expect(fresh.view.get_by_role("listitem")).to_have_count(len(names))
    for name in names:
        row = row_of(fresh, name)
        expect(row).not_to_contain_text(re.compile("On disk|Loaded"))
        for verb, state in (("Download", "On disk"), ("Load", "Loaded"), ("Unload", "On disk")):
            fresh.button(f"{verb} {name}").click()
            expect(row.locator(".tag, .error:not(:empty)").last).to_have_text(state)
            assert resolve(name).is_here and fresh.server.is_loaded(name) == (state == "Loaded")
    expect(fresh.view).to_contain_text(f"{len(names)} models on disk · 0 loaded")


def test_a_refused_download_keeps_its_cause_until_another_try_works(fresh, hub):
    hub.refusals = [(403, "")] * 99
    fresh.button(f"Download {WHISPER}").click()
    for _ in range(2):
        expect(row_of(fresh, WHISPER).get_by_role("alert")).to_contain_text("status 403")
        fresh.reload()
    fresh.look("failed")
    hub.refusals = []
    fresh.button(f"Download {WHISPER}").click()
    expect(fresh.button(f"Load {WHISPER}")).to_be_enabled()
    expect(row_of(fresh, WHISPER).get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_download_that_stalls_says_so_across_a_reload(fresh, hub, monkeypatch, is_cut):
    row, hub.stalled = row_of(fresh, WHISPER), [WEIGHTS]
    fresh.button(f"Download {WHISPER}").dblclick()
    expect(row).to_contain_text(re.compile(rf"Downloading {WHISPER}: \d{{3}} kB of 3.1 GB"))
    expect(row).not_to_contain_text("stalled")
    fresh.reload()
    monkeypatch.setattr(downloads, "STALLED_SECONDS", 1)
    expect(row).to_contain_text("stalled")
    expect(fresh.button(f"Download {WHISPER}")).to_be_disabled()
    fresh.look("busy")
    hub.broken = [WEIGHTS] * is_cut
    hub.go_on.set()
    expect(row).to_contain_text("the download did not finish" if is_cut else "On disk")
    expect(fresh.button(f"{'Download' if is_cut else 'Load'} {WHISPER}")).to_be_enabled()
    expect(row).not_to_contain_text("Downloading")


def test_models_show_their_state_and_speed(tab, server):
    tab.open("models")
    whisper = row_of(tab, "whisper-tiny")
    expect(whisper).to_contain_text(re.compile("Loaded.*Licence: Apache-2.0.*154 MB"))
    expect(tab.view.locator(".tile").first).to_contain_text(re.compile(r"Memory[\d.]+ [MG]B"))
    speed = tab.view.locator(".tile", has_text="Speaking")
    eventually(lambda: server.speech().is_success and "real time" in speed.text_content())
    tab.look("done")
    tab.button("Unload tiny").click()
    tab.button("Load tiny").click()
    expect(tab.button("Unload tiny")).to_be_visible()
    assert server.is_loaded("tiny")
