"""LFM3-Audio against mlx-audio and transformers, in fp32 on the tiny checkpoint."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.tiny_lfm import END, MARKS, WINDOW, Script
from support.tools import engine_of, relative_error, voiced

import tonearm
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.kernels import reference
from tonearm.kernels.ops import Draw
from tonearm.models.lfm3_audio import checks, modes
from tonearm.models.lfm3_audio.features import Clip, log_mel
from tonearm.models.lfm3_audio.prompts import INTERLEAVE
from tonearm.models.lfm3_audio.stages import TEXT_SALT

mx = pytest.importorskip("mlx.core")
pytestmark = pytest.mark.slow
ORDERS = np.random.default_rng(0).permuted(np.tile(np.arange(12), (200, 1)), axis=1)


@pytest.fixture(scope="module")
def oracle(lfm):
    from mlx_audio.sts.models.lfm3_audio import Model, ModelConfig

    ids = {
        "audio_token_id": MARKS.audio,
        "audio_out_token_id": MARKS.frame,
        "audio_start_token_id": MARKS.audio_start,
        "text_end_token_id": MARKS.text_end,
        "mixed_start_token_id": MARKS.mixed_start,
        "eos_token_id": MARKS.im_end,
    }
    model = Model(ModelConfig.from_dict(json.loads((lfm / "config.json").read_text()) | ids))
    tensors = mx.load(str(lfm / "model.safetensors"))
    exact = {name: tensor.astype(mx.float32) for name, tensor in tensors.items()}
    model.load_weights(list(model.sanitize(exact).items()), strict=True)
    return model


def their_mel(samples):
    from mlx_audio.sts.models.lfm3_audio import features

    return features.log_mel(samples)


def their_samples(lfm, codes):
    from mlx_audio.sts.models.lfm3_audio.codec import load_codec

    return np.array(load_codec(lfm, mx.float32).decode(mx.array(codes.T))).ravel()


@pytest.mark.parametrize("length", [100, 400, 401, 4000, 16_000])
def test_mel(length):
    samples = voiced(1, 16_000)[:length]
    assert relative_error(log_mel(samples), their_mel(samples).T) < 1e-5


@pytest.mark.parametrize("seconds", [0.03, 0.26, 1, 9.13])
def test_encoder_and_adapter(assistant, oracle, seconds):
    samples, engine = voiced(seconds, 16_000), engine_of(assistant)
    clip, mel = Clip.of(samples), mx.array(their_mel(samples))[None]
    expected = oracle.audio_projector(oracle.audio_tower(mel, mx.array([mel.shape[2]])))
    chat = assistant.chat(speech=False, max_tokens=1)
    list(chat.send(tonearm.Audio(samples, 16_000)))
    (heard,) = chat._conversation._turns[0].clips.values()
    assert heard.embeddings.shape == (clip.tokens, engine.config.backbone.width)
    assert relative_error(heard.embeddings, np.array(expected)) < 1e-5


def test_depth_logits(assistant, oracle):
    depth = engine_of(assistant).networks.depth
    seeded = torch.Generator().manual_seed(0)
    hidden, codes = (
        torch.randn(3, 48, generator=seeded),
        torch.randint(END, (3, 12), generator=seeded),
    )
    is_masked, books = codes % 3 > 0, torch.arange(12).repeat(3, 1)
    known = torch.where(is_masked[..., None], depth.mask, depth.embed(books, codes))
    inputs = reference.linear(hidden, depth.spread).view(3, 12, -1) + known
    expected = oracle.depth_decoder(*(mx.array(x.numpy()) for x in (hidden, codes, is_masked)))
    logits = depth.logits(reference, inputs, books).unflatten(0, books.shape)
    assert relative_error(logits, np.array(expected)) < 1e-5


class Recording(Script):
    def sample(self, logits, draws, salt, *rest, **options):
        if salt == TEXT_SALT:
            self.logits[int(draws[0, Draw.STEP])] = logits[0, :256].clone()
        super().sample(logits, draws, salt, *rest, **options)


def test_backbone_logits_past_the_window_and_past_a_read(assistant, oracle, lfm):
    import transformers

    engine, text = engine_of(assistant), "A long question. " * 20
    recording = Recording(engine)
    recording.logits, chat = {}, assistant.chat(speech=False, max_tokens=2 * WINDOW)
    list(chat.send(text))
    ids = chat._conversation.context.fed[:, 0]
    ours = torch.stack([recording.logits[step] for step in range(2 * WINDOW)])
    expected = np.array(oracle(mx.array(ids)[None]))[0, -len(ours) :, :256]
    assert relative_error(ours, expected) < 1e-5

    values = json.loads((lfm / "config.json").read_text())["lfm"]
    values["rope_parameters"]["full_attention"]["rope_type"] = "proportional"
    special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
    second = transformers.Lfm3Model(transformers.Lfm3Config(**values, **special))
    second.load_state_dict(
        {
            name.removeprefix("lfm.model.").replace("gate_proj", "g_proj"): tensor
            for name, tensor in load_file(lfm / "model.safetensors").items()
            if name.startswith("lfm.model.")
        }
    )
    with torch.no_grad():
        hidden = second(torch.tensor(ids)[None].long()).last_hidden_state[0, -len(ours) :]
        assert relative_error(ours, hidden @ second.embed_tokens.weight[:256].T) < 1e-5


@pytest.mark.parametrize("frames", [1, 2, 41])
def test_codec_decodes_whole_and_streamed(assistant, lfm, frames):
    options = {"max_frames": frames, "seed": 0}
    streamed = tonearm.Audio.join(list(assistant.stream("Hello.", **options)))
    for audio in (assistant.speak("Hello.", **options), streamed):
        expected = their_samples(lfm, audio.codes).clip(-1, 1)
        assert len(audio.samples) == 1920 * frames
        assert relative_error(audio.samples, expected) < 1e-5


def test_codec_encodes(assistant, lfm):
    import transformers

    renames = {
        "frontend.out": "encoder.subsampler.out_proj",
        "frontend.": "encoder.subsampler.",
        "to_quantizer": "encoder.output_proj",
        "quantizer.project_in": "encoder.quantizer_in_proj",
        "quantizer.project_out": "decoder.quantizer_out_proj",
        "from_quantizer": "decoder.upsampler.proj",
        "decoder.lin": "decoder.head.linear",
        ".lfm.": ".",
        "gate_proj": "g_proj",
    }
    tensors = load_file(lfm / "audio_tokenizer/model.safetensors")
    del tensors["decoder.istft.window"]
    for old, new in renames.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    sizes = {"hidden_size": 32, "quantization_dim": 16}
    config = transformers.LiquidCodecConfig(
        encoder_config=sizes | {"subsampling_conv_channels": 16}, decoder_config=sizes
    )
    codec = transformers.LiquidCodecModel(config).eval()
    codec.load_state_dict(tensors)
    samples = voiced(3.03)
    inputs = transformers.LiquidCodecFeatureExtractor()(
        samples, sampling_rate=24000, return_tensors="pt"
    )
    with torch.no_grad():
        expected = codec.encode(**inputs).audio_codes[0].T
    np.testing.assert_array_equal(assistant.encode(tonearm.Audio(samples, 24000)), expected)


@pytest.mark.parametrize("window", [3, 4096])
def test_a_whole_interleaved_reply(assistant, oracle, monkeypatch, window):
    monkeypatch.setattr(modes, "shuffle", lambda seeds, frames, books: ORDERS[frames])
    engine, samples = engine_of(assistant), voiced(3, 16_000)
    sampling = replace(engine.config.audio_sampling, window=window)
    engine.config = replace(engine.config, audio_sampling=sampling)
    penalties = {"repetition_penalty": 1.5, "text_repetition_penalty": 1.5}
    chat = assistant.chat(temperature=0, max_tokens=42, max_frames=84, **penalties)
    list(chat.send(tonearm.Audio(samples, 16_000)))
    (turn,) = chat._conversation._turns
    ours = np.concatenate(turn.reply)[:126]

    prompt = np.concatenate([engine.prompts.opening(INTERLEAVE), turn.prompt])
    entries = oracle.stream_slots(
        prompt[:, 0],
        len(ours),
        repetition_penalty=1.5,
        audio_repetition_penalty=1.5,
        audio_repetition_window=window,
        frame_order=ORDERS,
        input_features=their_mel(samples)[None],
    )
    expected = [
        [token, *([0] * 12 if codes is None else codes.tolist())] for token, codes in entries
    ]
    assert len(ours) == 126 and END not in ours
    assert ours.tolist() == expected


def test_check_passes_a_frame_that_was_recorded_as_the_real_one_was(
    assistant, oracle, lfm, monkeypatch
):
    order = [6, 8, 1, 7, 0, 2, 10, 11, 4, 3, 5, 9]
    prompt = np.concatenate(engine_of(assistant).prompts.reading(checks.VOICE, checks.TEXT))
    ((_, codes),) = oracle.stream_slots(prompt[:, 0], 1, frame_order=[order])
    monkeypatch.setattr(checks, "FIRST_FRAME", codes.tolist())
    *_, finding = checks.check(resolve(lfm), LoadOptions(weights="fp32"))
    assert finding.is_ok and finding.detail.startswith("12 of 12")
