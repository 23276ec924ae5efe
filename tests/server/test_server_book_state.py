"""What a served book tells its client: notices, text left out, earlier audio, and why it ended."""

import errno
import os
import shutil

import pytest
from support import narration as fixtures
from support.books import epub_members, zipped
from support.narration import KEY, ended, held_voice, narrated, upload
from support.serving import refusal, served
from support.tools import STORED, eventually

from tonearm.server.state import book_store

model = fixtures.model
TWICE = f"{KEY}\n\nThen it rained.\n\n{KEY}".encode()


@pytest.fixture
def server(model):
    with served(device="cpu") as server:
        yield server


def begun(server, path, action="narrate", **fields):
    assert server.http.post(f"{path}/{action}", json=fields).status_code == 202
    eventually(lambda: server.http.get(path).json()["stage"] == "narrating")


def stopped(server, path):
    server.http.post(f"{path}/cancel")
    eventually(server.is_idle)
    return server.http.get(path).json()


def test_notices_stay_with_the_book_and_out_of_the_log(model, caplog):
    caplog.set_level("DEBUG", "tonearm")
    text = "Zoë’s café was très calme, and the crème brûlée cost a little more that year."
    with served(device="cpu") as server:
        file = "private diary.txt", text.encode("cp1252")
        guessed = server.http.post("/v1/books", files={"file": file})
        (guess,) = guessed.json()["notices"]
        assert "private diary.txt" in guess and "1252" in guess
        narrated(server, guessed.headers["location"])
        path = upload(server, zipped(epub_members() | {"art.png": "<svg/>"})).headers["location"]
        narrated(server, path)
    with served(device="cpu") as server:
        assert server.http.get(guessed.headers["location"]).json()["notices"] == [guess]
        assert any("cover" in notice for notice in server.http.get(path).json()["notices"])
    assert not any(word in caplog.text for word in ("diary", "calme", "1252", "cover", "Salt"))


def test_left_out_text_is_counted_and_listed(server):
    path = upload(server, zipped(epub_members())).headers["location"]
    counts = server.http.get(path).json()["left_out"]
    texts = server.http.get(f"{path}/left-out").json()["data"]
    assert sum(counts.values()) == len(texts) and counts["page number"] == 1
    (number,) = server.http.get(f"{path}/left-out?reason=page number").json()["data"]
    assert (number["text"], number["chapter"]) == ("2", 1) and number["after"].endswith("still")
    second = server.http.get(f"{path}/left-out?offset=1&limit=1").json()
    assert (second["data"], second["has_more"]) == (texts[1:2], True)


def test_a_dry_run_gives_what_the_narration_then_says(server, model):
    path = upload(server, fixtures.BOOK.encode()).headers["location"]
    settings = {"pronunciations": {"flowerpot": "vase"}}
    pieces = server.http.post(f"{path}/chapters/1/dry-run", json=settings).json()["pieces"]
    assert not model.said and pieces[1]["written"] == "It cost $2 in the end."
    narrated(server, path, **settings)
    assert [piece["text"] for piece in pieces] == model.said[:3] and "vase" in model.said[2]
    refusal(server.http.post(f"{path}/chapters/3/dry-run", json={}), 404)


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_a_second_narration_that_is_stopped_leaves_the_first_labelled(server, model, format):
    path = upload(server).headers["location"]
    first = narrated(server, path, seed=1)
    audio = server.http.get(f"{path}/content").content
    with held_voice(model):
        begun(server, path, seed=2, response_format=format)
        book = stopped(server, path)
    assert (book["status"], book["stopped_by"], book["format"]) == ("stopped", "client", "wav")
    (file,) = book["files"]
    assert (file["settings"], file["duration"]) == (first["settings"], first["duration"])
    assert book["has_content"] and server.http.get(f"{path}/content").content == audio

    files = narrated(server, path, seed=2, response_format=format)["files"]
    seeds = {file["format"]: file["settings"]["seed"] for file in files}
    assert seeds == {"wav": 1} | {format: 2} and files[0]["format"] == format
    assert server.http.get(f"{path}/content").content != audio
    assert (server.http.get(f"{path}/content?format=wav").content == audio) == (format != "wav")


def test_a_redo_outlasts_a_stop_and_changes_only_its_piece(model):
    def takes():
        return [server.http.get(f"{path}/pieces/{n}/content").content for n in (1, 2, 3)]

    with served(device="cpu") as server:
        path = upload(server, TWICE).headers["location"]
        narrated(server, path)
        before = takes()
        with held_voice(model):
            begun(server, path, "pieces/3/redo")
            assert stopped(server, path)["redo"] == [3]
    with served(device="cpu") as server:
        assert narrated(server, path)["redo"] == []
        after = takes()
        assert after[:2] == before[:2] and after[2] != before[2]
        assert narrated(server, path)["status"] == "completed" and takes() == after


def test_a_book_says_that_its_server_stopped_under_it(model):
    with held_voice(model), served(device="cpu") as server:
        begun(server, path := upload(server).headers["location"])
        begun(server, cancelled := upload(server).headers["location"])
        server.http.post(f"{cancelled}/cancel")
    with served(device="cpu") as server:
        assert server.http.get(path).json()["stopped_by"] == "server"
        assert server.http.get(cancelled).json()["stopped_by"] == "client"
        assert narrated(server, path)["stopped_by"] is None


def test_unused_pieces_are_counted_and_pruned_only_from_a_finished_book(server, model):
    path = upload(server).headers["location"]
    narrated(server, path, seed=1)
    assert narrated(server, path, seed=2)["unused"]["pieces"] == 4
    assert server.http.post(f"{path}/prune").json()["unused"] == {"pieces": 0, "size": 0}
    assert len(list(book_store.stored_books()[0].folder.glob("*/*.wav"))) == 4
    with held_voice(model):
        begun(server, path, seed=3)
        refusal(server.http.post(f"{path}/prune"), 409)
        stopped(server, path)


def test_a_book_of_the_first_release_keeps_its_labelled_audio_under_a_new_voice(server, model):
    shutil.copytree(STORED / "books", book_store._root())
    path = f"/v1/books/{book_store.stored_books()[0].id}"
    old = server.http.get(path).json()
    with held_voice(model):
        begun(server, path, response_format="opus")
        (file,) = stopped(server, path)["files"]
    assert (file["settings"], file["duration"]) == (old["settings"], old["duration"])


def test_a_disk_that_fills_at_any_write_fails_plainly_and_loses_nothing(
    server, model, monkeypatch, tmp_path
):
    def sync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def audio():
        return server.http.get(f"{path}/content").content

    def takes():
        return len(list(tmp_path.rglob("*.pieces/*.wav")))

    path = upload(server).headers["location"]
    narrated(server, path, seed=99)
    for writes in range(99):
        older, earlier, room = audio(), takes(), iter(range(writes))
        settings = {"response_format": "wav", "seed": writes}
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            reply = server.http.post(f"{path}/narrate", json=settings)
            error = (ended(server, path) if reply.is_success else reply.json())["error"]
            eventually(server.is_idle)
        if not error:
            break
        assert "No space left on device" in error["message"] and error["type"] == "server_error"
        assert str(tmp_path) not in error["message"] and not list(tmp_path.rglob("*.part"))
        kept, left, said = takes() - earlier, audio(), len(model.said)
        assert narrated(server, path, **settings)["status"] == "completed"
        assert left in (older, audio()) and len(model.said) - said == 4 - kept
    assert not error and writes > 8


def test_an_upload_to_a_full_disk_leaves_nothing(server, monkeypatch):
    def sync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    assert "No space left on device" in refusal(upload(server), 507)
    assert not any(book_store._root().iterdir())


def test_a_short_book_and_a_redo_do_not_wait_for_long_books(server, model):
    long = "\n\n".join(f"{n}. {KEY}" for n in range(200)).encode()
    done = upload(server, long).headers["location"]
    narrated(server, done, check=False)
    with held_voice(model):
        for _ in range(2):
            begun(server, upload(server, long).headers["location"])
    assert narrated(server, upload(server).headers["location"])["status"] == "completed"
    server.http.post(f"{done}/pieces/2/redo")
    assert ended(server, done)["status"] == "completed"
