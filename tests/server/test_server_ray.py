"""Two real replicas on Ray Serve, on a CPU and on loopback, one of which is then lost."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import httpx2
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.serving import audio_of, command, refusal, until
from support.tools import eventually, require, voiced
from websockets.exceptions import InvalidStatus

import tonearm
from tonearm.server.settings import is_loopback

pytestmark = pytest.mark.slow
FIXED = {"max_frames": 3, "seed": 1}
SONG = {"caption": "waltz", "duration": 10, "use_planner": False}


@pytest.fixture(scope="module")
def server(checkpoint, lfm, ace, tmp_path_factory):
    require(find_spec("ray"), "needs the ray extra")
    models = [checkpoint(), checkpoint("1.7B-Base"), lfm, ace]
    arguments = ["--ray", "--replicas", 2, "--device", "cpu", *(f"--model={m}" for m in models)]
    with command(tmp_path_factory.mktemp("ray") / "log", *arguments) as client:
        client.family = psutil.Process(client.process.pid).children(recursive=True)
        yield client
    assert client.process.returncode == 0
    assert not psutil.wait_procs(client.family, 120)[1]


def by_replica(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = (s for family in families for s in family.samples if s.name == name)
    chosen = (s for s in samples if labels.items() <= s.labels.items() and "replica" in s.labels)
    return {int(s.labels["replica"].rpartition(":")[2]): s.value for s in chosen}


def on_both(server, route, ask, status="200"):
    """The answers, once each replica has given some."""

    def counts():
        return by_replica(server, "tonearm_requests_total", route=route, status=status)

    before, answers = counts(), []
    eventually(lambda: answers.append(ask()) or len(counts().items() - before.items()) == 2)
    return answers


def test_ray_listens_on_loopback_only_and_keeps_the_guards(server):
    for process in filter(psutil.Process.is_running, server.family):
        assert not any(word.endswith("dashboard.py") for word in process.cmdline())
        for connection in process.net_connections("tcp"):
            for end in filter(None, (connection.laddr, connection.raddr)):
                assert is_loopback(end.ip.removeprefix("::ffff:")), (process.name(), connection)
    refusal(server.http.get("/v1/models", headers={"host": "stranger.example"}), 403)
    with pytest.raises(InvalidStatus, match="403"):
        server.socket("/v1/realtime", origin="https://stranger.example")
    refusal(server.speech(voice="nobody"))
    refusal(server.http.get("/v1/songs/none"), 404)


def test_a_voice_works_on_either_replica_until_it_is_deleted(server):
    tonearm.voices.add("shared", tonearm.Voice.from_clip(tonearm.Audio(voiced(1), 24000)))
    replies = on_both(server, "/v1/audio/speech", lambda: server.speech(voice="shared", **FIXED))
    assert {(reply.status_code, reply.content) for reply in replies} == {(200, replies[0].content)}
    assert server.openai.audio.voices.delete("shared").deleted
    replies = on_both(server, "/v1/audio/speech", lambda: server.speech(voice="shared"), "400")
    assert {reply.status_code for reply in replies} == {400}


def test_a_song_can_be_fetched_from_either_replica(server):
    (output,) = server.finished_song(server.http.post("/v1/songs", json=SONG))["outputs"]
    files = on_both(
        server, "/v1/songs/{id}/content", lambda: server.http.get(output["url"]).content
    )
    assert set(map(len, files)) == {output["bytes"]}


def test_a_conversation_goes_on_at_either_replica(server):
    def reply(*earlier):
        messages = [*earlier, {"role": "user", "content": "Hello."}]
        return (
            server.openai.chat.completions.create(
                model="gpt-audio", messages=messages, modalities=["audio"], max_tokens=3, seed=1
            )
            .choices[0]
            .message.audio
        )

    earlier = {"role": "assistant", "audio": {"id": reply().id}}
    assert len(set(on_both(server, "/v1/chat/completions", lambda: reply(earlier).data))) == 1
    with server.realtime() as connection:
        connection.response.create(response={"instructions": "Greet.", "max_output_tokens": 3})
        assert len(audio_of(until(connection, "response.done"))) == 2 * 3 * 1920


def test_losing_a_replica_under_load_loses_only_its_requests_in_flight(server):
    done, outcomes, clients = threading.Event(), [], 2

    def keep_asking():
        while not done.is_set():
            try:
                reply = server.speech(**FIXED)
            except httpx2.RemoteProtocolError:
                outcomes.append(False)
            else:
                assert len(reply.content) == 2 * 3 * 1920 or reply.status_code >= 500
                outcomes.append(reply.status_code == 200)

    def workers():
        return [pid for pid, n in by_replica(server, "tonearm_active", kind="jobs").items() if n]

    with ThreadPoolExecutor(clients) as threads:
        asking = [threads.submit(keep_asking) for _ in range(clients)]
        try:
            # Planning takes long enough for the song to be caught in progress.
            song = server.http.post("/v1/songs", json={"caption": "waltz", "duration": 20})
            busy = []
            eventually(lambda: busy.extend(workers()) or busy)
            (victim,) = [process for process in server.family if process.pid == busy[0]]
            victim.kill()
            count = len(outcomes)
            eventually(lambda: len(outcomes) > count + 20)
        finally:
            done.set()
    for each in asking:
        each.result()
    assert outcomes.count(False) <= 2 * clients and all(outcomes[-10:])
    assert server.finished_song(song)["status"] == "completed"
    eventually(lambda: len(by_replica(server, "tonearm_slots").keys() - {victim.pid}) == 2)
