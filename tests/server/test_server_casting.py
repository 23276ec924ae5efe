"""What the server does with a request that leaves the choice of model to it."""

import pytest
from support.serving import refusal, served

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with served(device="cpu") as client:
        yield client


@pytest.mark.parametrize("stream", [True, False])
def test_instructions_that_the_servers_choice_cannot_follow_are_named_as_ignored(server, stream):
    fields = dict(model="gpt-4o-mini-tts", voice="alloy", seed=1, stream=stream)
    plain, reply = server.speech(**fields), server.speech(**fields, instructions="Be calm.", x=1)
    assert (reply.status_code, reply.content) == (200, plain.content)
    assert reply.headers["x-ignored-fields"] == "x, instructions"
    assert "x-ignored-fields" not in plain.headers


@pytest.mark.parametrize("field", ["model", "voice"])
def test_a_model_that_was_named_refuses_instructions(server, field):
    fields = {"voice": "alloy", "instructions": "Be calm.", field: "en_US-ljspeech-medium"}
    assert "has no style" in refusal(server.speech(**fields))


def test_a_name_in_another_script_does_not_change_the_model(server):
    fields = dict(model="tts-1", voice="alloy", seed=1, stream=False)
    reply = server.speech(input="Привет means hello.", **fields)
    assert reply.content == server.speech(input="Privet means hello.", **fields).content
    assert "Privet" in reply.headers["x-notices"]
