"""The server's books, as a client of the API meets them, with a stand-in voice."""

import pytest
from support import narration as fixtures
from support.narration import PLAIN_BOOK, ended, held_voice, narrated, upload
from support.serving import b64, refusal, served
from support.tools import eventually

from tonearm.audio.decode import read_audio
from tonearm.errors import ModelError
from tonearm.server.state import book_store

model = fixtures.model


def test_a_book_outlasts_its_server_and_only_what_is_asked_is_made_again(model):
    slips = ["The boats."] * 2
    model.slip = lambda text, attempt: slips.pop() if "boats" in text and slips else text
    with served(device="cpu") as server:
        reply = upload(server)
        path, book = reply.headers["location"], reply.json()
        assert (book["title"], book["filename"], book["status"]) == (
            "my book",
            "my_book.txt",
            "new",
        )
        assert book["chapters"][1]["opening"] == "We sailed at dawn."
        refusal(server.http.get(f"{path}/content"), 404)
        book = narrated(server, path, takes=2, speed=1.5)
        assert (book["status"], book["pieces_made"], book["pieces_doubtful"]) == ("completed", 4, 1)
        assert server.metric("tonearm_spoken_seconds_total") > 3

    with served(device="cpu") as server:
        (doubt,) = server.http.get(path).json()["doubts"]
        assert doubt == server.http.get(f"{path}/chapters/1").json()["pieces"][1]
        assert (doubt["number"], doubt["heard"]) == (2, "The boats.")
        sound = read_audio(server.http.get(f"{path}/pieces/2/content").content, 60)
        assert sound.duration == pytest.approx(doubt["seconds"])
        said = len(model.said)
        assert server.http.post(f"{path}/pieces/2/redo").status_code == 202
        book = ended(server, path)
        assert (book["doubts"], model.said[said:]) == ([], [doubt["text"]])
        whole = read_audio(server.http.get(f"{path}/content").content, 60)
        assert whole.duration == pytest.approx(book["duration"], abs=0.01)
        assert book["settings"]["speed"] == 1.5
        for missing in ("pieces/0/content", "pieces/5/content", "chapters/3"):
            refusal(server.http.get(f"{path}/{missing}"), 404)
        assert server.http.delete(path).json()["deleted"]
        refusal(server.http.get(path), 404)
    assert not any(book_store._root().iterdir())


def test_a_failure_is_kept_with_the_book_and_another_try_clears_it(model):
    def fail(text, attempt):
        raise ModelError("The device is out of memory.")

    with served(device="cpu") as server:
        path, model.slip = upload(server).headers["location"], fail
        assert narrated(server, path)["error"]["message"] == "The device is out of memory."
    with served(device="cpu") as server:
        assert server.http.get(path).json()["status"] == "failed"
        model.slip = lambda text, attempt: text
        book = narrated(server, path, check=False)
        assert (book["status"], book["error"], model.heard) == ("completed", None, 0)


def test_a_book_has_one_job_at_a_time_and_can_be_deleted_under_it(model):
    with held_voice(model), served(device="cpu", max_jobs=1) as server:
        path, other = (upload(server).headers["location"] for _ in range(2))
        server.http.post(f"{path}/narrate", json={})
        eventually(lambda: server.http.get(path).json()["stage"] == "narrating")
        refusal(server.http.post(f"{path}/narrate", json={}), 409)
        refusal(server.http.post(f"{other}/narrate", json={}), 429)
        assert server.http.post(f"{path}/cancel").json()["status"] == "stopped"
        server.http.post(f"{path}/narrate", json={})
        eventually(lambda: server.http.get(path).json()["stage"] == "narrating")
        assert server.http.delete(path).is_success
        eventually(server.is_idle)
    assert [folder.name for folder in book_store._root().iterdir()] == [other.rpartition("/")[2]]


def test_bad_books_and_settings_are_refused_at_once(model, monkeypatch):
    monkeypatch.setattr(book_store, "MAX_BOOKS", 1)
    with served(device="cpu") as server:
        assert "no text" in refusal(upload(server, b"* * *"), param="file")
        refusal(server.http.post("/v1/books", json={"file": "book.epub"}), param="file")
        reply = server.http.post("/v1/books", json={"file": b64(PLAIN_BOOK), "title": "Salt"})
        path = reply.headers["location"]
        refusal(upload(server), 413)
        for fields in ({"takes": 0}, {"check_model": "kokoro"}, {"ref_audio": b64(b"a")}):
            refusal(server.http.post(f"{path}/narrate", json=fields))
        refusal(server.http.post(f"{path}/pieces/1/redo"), 404)
        refusal(server.http.get("/v1/books/%2E%2E"), 404)
        assert [book["title"] for book in server.http.get("/v1/books").json()["data"]] == ["Salt"]
    assert not model.said


@pytest.mark.parametrize("note", ["book", "order", "report"])
def test_a_newer_tonearms_book_asks_for_an_upgrade_and_is_left_alone(model, note):
    with served(device="cpu") as server:
        path = upload(server).headers["location"]
        narrated(server, path)
        file = book_store.stored_books()[0].folder / f"{note}.json"
        file.write_text(newer := '{"version": 2}')
        for reply in (server.http.get(path), server.http.post(f"{path}/narrate", json={})):
            assert refusal(reply).endswith("cannot read; upgrade tonearm.")
        eventually(server.is_idle)
        assert file.read_text() == newer
        assert server.http.delete(path).is_success


def test_a_damaged_note_costs_no_piece(model):
    with served(device="cpu") as server:
        path = upload(server).headers["location"]
        narrated(server, path)
        folder, said = book_store.stored_books()[0].folder, len(model.said)
        (folder / "order.json").write_text("[]")
        (folder / "report.json").write_text('{"vers')
        assert narrated(server, path)["status"] == "completed" and len(model.said) == said
        (folder / "book.json").write_text("")
        assert "damaged book.json" in refusal(server.http.get(path))
