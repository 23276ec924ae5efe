"""Kokoro's network on its real weights, against ONNX Runtime and against its makers' rules."""

import json
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import kokoro_oracle
from support.kokoro import folder
from support.tools import shared

from tonearm import kernels
from tonearm.audio.mel import mel_filters
from tonearm.kernels import reference
from tonearm.kernels.ops import Packing
from tonearm.models.kokoro import source
from tonearm.models.kokoro.decoder import FRAME
from tonearm.models.kokoro.network import Network, open_graph
from tonearm.models.kokoro.spelling import Speller
from tonearm.runtime.packed_stage import GAP, finished

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")
FAST = kernels.best_for(CPU, torch.float32)
TEXT = "The old ferry crossed the river twice a day, whatever the weather."


@cache
def network(bits=32):
    return Network(open_graph(folder() / "onnx/model.onnx"), CPU, torch.float32, bits)


def whole(steps):
    return Packing(torch.tensor([[0, steps]], dtype=torch.int32))


def with_gap(x, steps=GAP):
    return F.pad(x, (0, 0, 0, steps))


@pytest.fixture(scope="module")
def known():
    """The oracle's stages for one sentence, and our inputs to each."""
    vocab = json.loads((folder() / "tokenizer.json").read_bytes())["model"]["vocab"]
    [sentence] = Speller(vocab, "a").spell(TEXT)
    table = np.fromfile(folder() / "voices/af_heart.bin", "<f4").reshape(-1, 256)
    stages = kokoro_oracle.run(sentence.ids, style := table[len(sentence.ids) - 1])
    durations = stages["durations"].round().clamp(min=1).long()
    features = torch.cat([stages["for_pitch"][:, :512], stages["text"]], 1)
    return stages | {
        "ids": torch.tensor([0, *sentence.ids, 0]),
        "styles": torch.from_numpy(style)[None, None],
        "features": with_gap(features.repeat_interleave(durations, 0))[None],
        "frames": whole(int(durations.sum())),
    }


def snr(actual, expected):
    return 10 * torch.log10(expected.square().sum() / (actual - expected).square().sum())


def mel_distance(actual, expected):
    """The mean difference in dB over 80 bands, with a floor 60 dB under the peak."""
    filters, window = torch.from_numpy(mel_filters(24_000, 1024, 80)), torch.hann_window(1024)

    def decibels(samples):
        spectrum = torch.stft(samples.float(), 1024, 256, window=window, return_complex=True)
        return 10 * (filters @ spectrum.abs().square()).log10()

    ours, theirs = decibels(actual[: len(expected)]), decibels(expected)
    floor = theirs.max() - 60
    return (ours.maximum(floor) - theirs.maximum(floor)).abs().mean()


def generated(known, spectrum, ops=FAST, bits=32):
    """The last stages, from the oracle's trunk and this spectrum of the source."""
    x, timbre = with_gap(known["trunk"], 2 * GAP)[None], known["styles"][..., :128]
    spectrum = with_gap(spectrum, 60 * x.shape[1] - len(spectrum))
    work = network(bits).decoder.generator(ops, x, spectrum, timbre, known["frames"].upsampled(2))
    return finished(work)[: len(known["samples"])]


def spoken(known, seed, bits=32):
    seeds = None if seed is None else torch.tensor([seed])
    work = network(bits).decoder(FAST, known["features"], known["styles"], seeds, known["frames"])
    return finished(work)[: len(known["samples"])]


def makers_source(pitch, dtype, noise=0):
    """Their rule as they state it, a sample at a time."""
    tensors = open_graph(folder() / "onnx/model.onnx")
    weight, bias = (
        tensors.tensor(f"decoder.generator.m_source.l_linear.{name}").to(dtype)
        for name in ("weight", "bias")
    )
    pitch = pitch.to(dtype).flatten()
    turns = (torch.arange(1, 10)[:, None] * pitch / 24_000 % 1).cumsum(1)
    phases = F.interpolate(turns[None] * 2 * torch.pi * 300, scale_factor=300, mode="linear")[0]
    sines = 0.1 * phases.sin() * (pitch > 10).repeat_interleave(300)
    return (weight[0] @ sines + noise + bias).tanh()


def makers_spectrum(samples):
    window = torch.hann_window(20, dtype=samples.dtype)
    spectrum = torch.stft(samples, 20, 5, window=window, return_complex=True).T
    return torch.cat([spectrum.abs(), spectrum.angle()], 1).float()


def our_source(known, seeds=None):
    pitch, packing = with_gap(known["pitch"], 2 * GAP)[:, 0], known["frames"].upsampled(2)
    return network().decoder.source(pitch, seeds, packing)


def test_every_published_tensor_has_its_makers_name_and_shape():
    rows = [line.split("\t") for line in shared("kokoro/tensors.tsv").read_text().splitlines()[1:]]
    listed = {name: tuple(json.loads(shape)) for name, shape, _ in rows if ".istft." not in name}
    assert open_graph(folder() / "onnx/model.onnx").shapes == listed


@pytest.mark.parametrize("ops", [reference, FAST], ids=["reference", "cpu"])
def test_each_stage_matches_onnx_runtime(known, ops):
    (timbre, prosody), count = known["styles"].chunk(2, 2), len(known["ids"])
    work = network().encoder(ops, F.pad(known["ids"], (0, GAP)), prosody, whole(count))
    for_pitch, text, durations = finished(work)
    assert snr(for_pitch[0, :count], known["for_pitch"][:, :512]) > 90
    assert snr(text[0, :count], known["text"]) > 90
    assert snr(durations[:count], known["durations"]) > 90
    assert torch.equal(durations[:count].round(), known["durations"].round())

    (for_pitch, text), steps = known["features"].chunk(2, 2), len(known["pitch"])
    curves = network().decoder.curves(ops, for_pitch, prosody, known["frames"])
    assert snr(curves[:steps, :1], known["pitch"]) > 90
    assert snr(curves[:steps, 1:], known["energy"]) > 90
    trunk = finished(network().decoder.trunk(ops, text, curves, timbre, known["frames"]))
    assert snr(trunk[0, :steps], known["trunk"]) > 90
    assert snr(generated(known, known["spectrum"], ops), known["samples"]) > 80


def test_the_source_follows_its_makers_rule_in_fp64(known):
    expected = makers_source(known["pitch"], torch.float64)
    assert snr(our_source(known)[: len(expected)], expected) > 70


def test_the_noise_is_gaussian_with_the_makers_deviations(known):
    count, shares = len(known["samples"]), network().decoder.source._shares
    first, second, none = (our_source(known, s).atanh() for s in (*torch.tensor([[1], [2]]), None))
    is_voiced = (known["pitch"][:, 0] > 10).repeat_interleave(source.STEP)
    deviations = torch.where(is_voiced, 0.003, 0.1 / 3) * shares.norm()
    noises = torch.stack([(wave - none)[:count] / deviations for wave in (first, second)])
    for part in (noises[:, is_voiced], noises[:, ~is_voiced]):
        assert abs(part.mean()) < 0.02 and abs(part.std() - 1) < 0.02
        assert abs(part.pow(4).mean() - 3) < 0.15
    others = torch.stack([noises[0], noises[1], *(noises[0].roll(n) for n in (1, 150, 300))])
    assert others.corrcoef().triu(1).abs().max() < 0.02


def test_speech_is_as_near_its_oracles_as_one_seed_is_to_another(known):
    count, ours = len(known["samples"]), spoken(known, seed=1)
    assert mel_distance(ours, known["samples"]) < 1
    assert 0.1 < mel_distance(ours, spoken(known, seed=2)) < 0.5
    noise = (our_source(known, torch.tensor([1])).atanh() - our_source(known).atanh())[:count]
    spectrum = makers_spectrum(makers_source(known["pitch"], torch.float32, noise))
    assert mel_distance(ours, generated(known, spectrum)) < 0.15
    spectrum[:, 11] = -spectrum[:, 11].abs()  # What a -0 in the first bin would do.
    assert mel_distance(ours, generated(known, spectrum)) > 1


def test_eight_bits_change_less_than_a_seed_does(known):
    assert mel_distance(spoken(known, seed=1, bits=8), spoken(known, seed=1)) < 0.25


def test_the_stft_and_its_inverse_are_pytorch_s():
    stft, frames = network().decoder.stft, Packing(torch.tensor([[0, 2], [4, 1], [6, 0]]).int())
    samples, hops = torch.randn(7 * FRAME), frames.upsampled(120, extra=1)
    magnitudes, angles = stft.analyse(samples, frames.upsampled(FRAME)).chunk(2, 1)
    restored = stft.synthesize(magnitudes, angles, hops)
    for own, steps in zip(frames.upsampled(FRAME).slices(), hops.slices(), strict=True):
        expected = torch.polar(*makers_spectrum(samples[own]).chunk(2, 1))
        assert (torch.polar(magnitudes[steps], angles[steps]) - expected).abs().max() < 1e-4
        assert snr(restored[own], samples[own]) > 100
    assert (angles[:, [0, 10]] >= 0).all()
