"""Models in GGUF files: each layout equals its source, is found, and can be converted."""

import hashlib
import json
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import jiwer
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from huggingface_hub import constants
from support import tiny, tiny_gguf
from support.tiny_gguf import write
from support.tools import relative_error, run_cli, shared

import tonearm
from tonearm import Error
from tonearm.catalog.published import ACE_PLANNERS
from tonearm.catalog.resolve import resolve, resolve_planner
from tonearm.cli import cli
from tonearm.models.lfm3_audio.config import PUBLISHED, read_config
from tonearm.tasks import checkpoints
from tonearm.tasks.conversion import convert
from tonearm.text.tokenizer import MarkedTokenizer
from tonearm.weights.gguf.file import GgufFile
from tonearm.weights.stored import open_tensors

METADATA = dict(duration=10, bpm=90, key="C major", time_signature=4, language="en")


@pytest.fixture(scope="module")
def package(checkpoint, tmp_path_factory):
    return tiny_gguf.audio_cpp_qwen(tmp_path_factory.mktemp("qwen") / "qwen.gguf", checkpoint())


@pytest.fixture(scope="module")
def parts(ace, tmp_path_factory):
    return tiny_gguf.acestep_cpp(tmp_path_factory.mktemp("acestep"), ace)


@pytest.fixture(scope="module")
def pair(lfm, tmp_path_factory):
    return tiny_gguf.llama_cpp_lfm3(tmp_path_factory.mktemp("pair"), lfm)


def speech(model):
    with tonearm.load(model, weights="fp32") as tts:
        return tts.speak("Hello, the rain.", seed=1, max_frames=3).samples


def linked(folder, source, **renames):
    """A folder with links to `source`'s files. A start of a name maps to a new name, or to None."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        name = next((new for old, new in renames.items() if path.name.startswith(old)), path.name)
        if name:
            (folder / name).symlink_to(path)
    return folder


def tensors_of(model):
    """Every tensor of a model and of the parts that it needs."""
    checkpoint, found = resolve(model), {}
    for index, part in enumerate((checkpoint, *checkpoint.needs)):
        for file in (name for name in part.files if name.endswith((".safetensors", ".pt"))):
            stored = open_tensors(part.open() / file)
            key = index, part.files.index(file)
            found |= {(*key, n.removeprefix("model.")): stored.tensor(n) for n in stored.shapes}
    return found


def assert_same_tensors(model, source):
    ours, expected = tensors_of(model), tensors_of(source)
    assert ours.keys() == expected.keys()
    assert all(torch.equal(ours[key].squeeze(), expected[key].squeeze()) for key in ours)


def test_audio_cpps_qwen_speaks_as_its_source_does(package, checkpoint):
    np.testing.assert_array_equal(speech(package), speech(checkpoint()))
    facts = checkpoints.inspect(package)
    assert facts["model"] == "Qwen3-TTS 1.7B CustomVoice"
    assert facts["qwen.gguf"].startswith("GGUF from audio.cpp") and "BF16" in facts["qwen.gguf"]


def test_a_package_is_found_by_its_folder_or_under_any_name(package, tmp_path):
    folder = linked(tmp_path / "[a]", package.parent, qwen="QWEN.GGUF")
    (folder / "._QWEN.GGUF").write_text("macOS")
    assert resolve(folder).name == str(folder / "QWEN.GGUF")
    assert resolve(shutil.copy(package, tmp_path / "download.bin")).family == "qwen3_tts"


def test_side_files_may_lie_beside_a_package(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "a", ignore=lambda *_: ["model.safetensors"])
    tiny_gguf.audio_cpp_qwen(folder / "model.gguf", checkpoint(), embed=False)
    np.testing.assert_array_equal(speech(folder), speech(checkpoint()))


@pytest.mark.parametrize("variant", ["turbo", "base"])
def test_audio_cpps_ace_step_has_the_renderer_that_is_whole(ace, tmp_path, variant):
    path = tiny_gguf.audio_cpp_ace(tmp_path / "model.gguf", ace, variant)
    assert resolve(path).variant == f"acestep-v15-{variant}"
    assert (
        checkpoints.inspect(path).items() > checkpoints.inspect(ace / resolve(path).variant).items()
    )
    assert_same_tensors(path, ace / f"acestep-v15-{variant}")
    for choice in ("1.7b", path):
        assert resolve_planner(choice, resolve(path)) == resolve(path).needs[-1]


def test_acestep_cpps_files_compose_as_their_source_does(parts, ace, music):
    with tonearm.load(parts, weights="fp32") as packed:
        ours, expected = (m.compose("pop", seed=1, **METADATA) for m in (packed, music))
        assert packed.model["model"] == str(parts / "acestep-v15-turbo-F32.gguf")
        assert packed.model["planner"] == str(parts / "acestep-5Hz-lm-1.7B-F32.gguf")
    np.testing.assert_array_equal(ours.samples, expected.samples)


def test_acestep_cpps_variants_and_planners_are_told_apart(parts, tmp_path):
    renames = {"acestep-v15-sft": "mine.gguf", "vae": "codec.gguf", "Qwen3": "words.gguf"}
    renderer = resolve(linked(tmp_path, parts, **renames) / "mine.gguf")
    assert renderer.variant == "acestep-v15-sft"
    assert [part.gguf_files[0] for part in renderer.needs[:2]] == ["words.gguf", "codec.gguf"]
    small = resolve_planner("0.6b", renderer)
    assert small.gguf_files == ("acestep-5Hz-lm-0.6B-F32.gguf",)
    assert checkpoints.inspect(small.name)["model"] == "ACE-Step 1.5 planner"
    assert resolve_planner("4b", renderer) == ACE_PLANNERS["4b"]


def test_a_planner_in_4_bits_is_refused(parts, ace, tmp_path):
    folder, kind = ace / "acestep-5Hz-lm-1.7B", gguf.GGMLQuantizationType.Q4_0
    values = {
        "general.name": folder.name,
        "acestep.config_json": (folder / "config.json").read_text(),
    }
    tensors = {"model.embed_tokens.weight": (gguf.quantize(np.ones((2, 32), "f4"), kind), kind)}
    planner = tiny_gguf.write(tmp_path / "planner.gguf", "acestep-lm", values, tensors)
    with pytest.raises(tonearm.Error, match="4 bits a weight"):
        tonearm.load(parts, planner=planner)


def test_lfm3s_pair_speaks_as_its_source_does(pair, lfm):
    np.testing.assert_allclose(speech(pair.parent), speech(lfm), atol=1e-5)
    assert read_config(resolve(pair).open()).encoder == read_config(lfm).encoder
    ours, expected = tensors_of(pair), tensors_of(lfm)
    del ours[0, 4, "decoder.istft.window"]
    assert all(torch.equal(ours[key].squeeze(), expected[key].squeeze()) for key in ours)
    with tonearm.load(pair) as model, pytest.raises(Error, match="no codec encoder"):
        model.encode(tonearm.Audio(np.zeros(24000, "f4"), 24000))


def test_lfm3s_published_listing_has_the_published_config_and_names(tmp_path):
    listing = json.loads(shared("lfm3-audio/gguf_tensor_map.derived.json").read_text())
    tokens = ["1", "2", "3", "123", "<|im_end|>", "[PAD5]"]
    values = tiny_gguf.lfm3_values(PUBLISHED, tokens, [1, 1, 1, 1, 3, 5])
    files = [("a.gguf", "lfm3", "backbone"), ("mmproj-a.gguf", "clip", "mmproj")]
    for (name, architecture, part), own in zip(files, values, strict=True):
        shapes = {stored: shape for stored, (_, shape) in listing[part].items()}
        shapes = dict(sorted(shapes.items(), key=lambda item: item[0] == "rope_freqs.weight"))
        write(tmp_path / name, architecture, own, shapes, hollow=True)
    rope = gguf.GGUFReader(tmp_path / "a.gguf", "r+").tensors[-1]
    rope.data[:] = [1] * 32 + [1e30] * 32

    assert "24 layers" in checkpoints.inspect(tmp_path)["backbone"]
    folder = resolve(tmp_path).open()
    assert read_config(folder) == replace(PUBLISHED, codec=replace(PUBLISHED.codec, conv_width=0))
    originals = {
        tensor.name: name
        for file in folder.tensors.values()
        for name, tensor in file.items()
        if not name.startswith(("depth_embeddings", "decoder.istft"))
    }
    expected = {n: own for part in listing.values() for n, (own, _) in part.items() if own}
    assert originals == {name: own for name, own in expected.items() if "{" not in own}
    # Digits come three at a time, and a whole piece needs no merges.
    tokenizer = MarkedTokenizer(folder / "tokenizer.json")
    assert tokenizer.encode("12312") == [3, 0, 1] and tokenizer.markers == {"<|im_end|>": 4}


@pytest.mark.parametrize("use", [tonearm.load, checkpoints.inspect, checkpoints.pull])
@pytest.mark.parametrize("missing", ["vae", "Qwen3", "acestep-5Hz", "mmproj"])
def test_a_missing_companion_is_named(parts, pair, tmp_path, use, missing):
    folder = linked(tmp_path, pair.parent if missing == "mmproj" else parts, **{missing: None})
    with pytest.raises(Error, match=rf"needs {missing}\S+\.gguf in .* published in \S+-GGUF"):
        use(folder)


@pytest.mark.parametrize(
    ("architecture", "values", "message"),
    [
        ("qwen3-tts", {"qwen3-tts.talker.block_count": 28}, "qwentts.cpp's layout.*audio-cpp/"),
        ("qwen3-tts-tokenizer", {}, "qwentts.cpp's layout"),
        ("qwen3-tts", {}, "qwen3-tts.cpp's layout.*models convert"),
        ("qwen3tts", {}, "llama.cpp's layout.*q8_0.gguf"),
        ("clip", {}, "mmproj of another model"),
        ("clip", {"clip.audio.projector_type": "lfm3a"}, "give the backbone"),
        ("acestep-vae", {}, "give an acestep-v15 file"),
        ("acestep-dit", {}, "lacks the setting 'acestep.config_json'"),
        ("audiocpp", {"audiocpp.model_spec.family": "vibevoice"}, "package of 'vibevoice'"),
        ("audiocpp", {}, "holds none of"),
        ("audiocpp", {"audiocpp.tensor_names": 3}, "wrong type"),
        ("tonearm", {"tonearm.version": 2}, "another version of tonearm"),
        ("lfm3", {"split.count": 2}, "one of 2 parts"),
        ("llama", {}, "architecture 'llama'"),
    ],
)
def test_other_files_are_recognised_and_refused(tmp_path, architecture, values, message):
    path = write(tmp_path / "a.gguf", architecture, values, {"a": torch.ones(1)})
    with pytest.raises(Error, match=message):
        tonearm.load(path)


def test_bad_paths_are_refused(package, pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    (tmp_path / "cut.gguf").write_bytes(package.read_bytes()[:-100])
    (tmp_path / "pointer.gguf").write_text("version 1\noid sha256:0\n")
    omni = linked(tmp_path / "omni", pair.parent, mmproj=None)
    write(omni / "mmproj-a.gguf", "clip", {"clip.has_vision_encoder": True})
    for model, message in [
        ("cut.gguf", "truncated"),
        ("pointer.gguf", "Git LFS"),
        ("models/absent.gguf", "missing"),
        (".", "holds 2 models; name one file"),
        ("omni", "Omni"),
        ("Serveurperso/Qwen3-TTS-GGUF", "cannot read; use audio.cpp's"),
    ]:
        with pytest.raises(Error, match=message):
            tonearm.load(model)


def test_files_in_the_hub_cache_need_no_network(package, parts, pair, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    for repo, inner, source, rest, family in [
        ("audio-cpp/audio.cpp-gguf", "Qwen", package.parent, "/Qwen/qwen.gguf", "Qwen3-TTS"),
        ("Serveurperso/ACE-Step-1.5-GGUF", "", parts, "", "ACE-Step"),
        ("LiquidAI/LFM3-Audio-2B-GGUF", "", pair.parent, ":q4_0", "LFM3-Audio"),
    ]:
        home = tmp_path / f"models--{repo.replace('/', '--')}"
        linked(home / "snapshots" / ("a" * 40) / inner, source)
        (home / "refs").mkdir()
        (home / "refs/main").write_text("a" * 40)
        assert checkpoints.inspect(repo + rest)["model"].startswith(family)
        assert resolve(resolve(repo + rest).name) == resolve(repo + rest)


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` as every repository's."""

    def do_HEAD(self):
        files = self.server.files
        listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
        path = files.get(self.path.rpartition("/")[2])
        self.body = path.read_bytes() if path else json.dumps(listing).encode()
        self.send_response(200 if path or "/tree/" in self.path else 404)
        self.send_header("X-Repo-Commit", "b" * 40)
        self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


def test_only_one_model_and_its_companion_are_downloaded(pair, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        mmproj = next(pair.parent.glob("mmproj*"))
        server.files = {f"m-{precision}.gguf": pair for precision in ("F16", "Q8_0", "Q4_K_M")}
        server.files |= {f"mmproj-m-{precision}.gguf": mmproj for precision in ("F16", "Q8_0")}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        env |= {"HF_HUB_CACHE": str(tmp_path), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        models = ["me/m-GGUF", "me/m-GGUF:Q4_K_M", "me/m-GGUF:Q2_K"]
        run = run_cli("models", "pull", *models, env=env)
        server.shutdown()
    assert run.stdout.decode().splitlines()[0].endswith("m-Q8_0.gguf"), run.stderr
    assert b"commercial" in run.stderr and b"Q2_K has no such GGUF file" in run.stderr
    downloaded = sorted(path.name for path in tmp_path.glob("*/snapshots/*/*"))
    assert downloaded == ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-m-Q8_0.gguf"]


def block_types(path):
    """By true name, as the `gguf` package reads them."""
    reader = gguf.GGUFReader(path)
    names = reader.fields["tonearm.tensor_names"].contents()
    assert all(len(tensor.name) < 64 for tensor in reader.tensors)
    return {n: tensor.tensor_type.name for n, tensor in zip(names, reader.tensors, strict=True)}


@pytest.mark.parametrize(
    ("weights", "block", "error"), [("int8", "Q8_0", 0.01), ("int4", "Q4_0", 0.1)]
)
@pytest.mark.parametrize(
    ("family", "narrow", "wide", "untouched"),
    [
        (
            "qwen",
            "talker.model.layers.0.mlp.down_proj",
            "lm_head.0",
            "speech_tok|speaker|_embedding",
        ),
        ("ace", "decoder.layers.0.cross_attn.q_proj", "1.7B/model.safetensors/l", "vae/|silence"),
        ("lfm", "lfm.model.layers.0.feed_forward.w2", "depthformer.model.l", "audio_tokenizer"),
    ],
)
def test_a_converted_model_is_whole_and_quantised_only_where_it_is_safe(
    checkpoint, ace, lfm, tmp_path, family, narrow, wide, untouched, weights, block, error
):
    source = {"qwen": checkpoint("0.6B-Base"), "ace": ace / "acestep-v15-sft", "lfm": lfm}[family]
    path = convert(source, tmp_path / "out.gguf", weights=weights)
    assert checkpoints.inspect(path).items() > checkpoints.inspect(source).items()
    assert (resolve(path).weights, resolve(source).weights) == (weights, None)
    types = block_types(path)

    def types_of(pattern):
        return {kind for name, kind in types.items() if re.search(pattern, name)}

    assert types_of(narrow) == {block} and types_of(wide) - {"F32", "BF16"} == {"Q8_0"}
    assert types_of(untouched) <= {"F32", "BF16"}
    ours, expected = tensors_of(path), tensors_of(source)
    errors = [relative_error(ours[key], tensor) for key, tensor in expected.items()]
    assert max(errors) < error
    assert sum(e > 0 for e in errors) == sum(kind[0] == "Q" for kind in types.values())


def test_four_files_convert_to_one_that_keeps_its_variant_and_planner(parts, tmp_path):
    out, source = tmp_path / "a.gguf", parts / "acestep-v15-turbo-shift1-F32.gguf"
    arguments = ["models", "convert", str(source), "-o", str(out), "--planner", "0.6b"]
    assert CliRunner().invoke(cli, arguments).stdout == f"{out}\n"
    assert resolve_planner("0.6b", resolve(out)).gguf_files == ("a.gguf",)
    with tonearm.load(out) as music:
        assert music.compose("pop", seed=1, **METADATA).recipe.settings.shift == 1


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_real_weights_survive_conversion(tmp_path, weights):
    clip = shared("audio/speech/fleurs-en-000.ogg")
    path = convert("whisper-base", tmp_path / "whisper.gguf", weights=weights)
    with tonearm.load(path) as ours, tonearm.load("whisper-base", weights="fp32") as source:
        heard, expected = (model.transcribe(clip).text.lower() for model in (ours, source))
    assert jiwer.wer(expected, heard) <= (0.15 if weights == "int4" else 0.05)


def test_two_conversions_at_once_leave_one_whole_file(checkpoint, tmp_path):
    both = threading.Barrier(2)

    def write_out(weights):
        def progress(share):
            if share == 1 and weights not in waited:
                waited.add(weights)
                both.wait(120)

        return convert(checkpoint(), tmp_path / "out.gguf", weights=weights, progress=progress)

    waited = set()
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_out, ["int8", "int4"]))
    assert [path.name for path in tmp_path.iterdir()] == ["out.gguf"]
    alone = [convert(checkpoint(), tmp_path / f"{w}.gguf", weights=w) for w in waited]
    assert (tmp_path / "out.gguf").read_bytes() in [path.read_bytes() for path in alone]
    assert len(speech(tmp_path / "out.gguf"))


@pytest.mark.slow
def test_a_conversion_that_is_killed_leaves_nothing_that_loads(checkpoint, tmp_path):
    (out := tmp_path / "out.gguf").write_text("old")
    script = (
        "import os, sys; from tonearm.tasks.conversion import convert;"
        "convert(*sys.argv[1:], progress=lambda share: share > 0.5 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script, checkpoint(), out]).returncode == 9
    assert out.read_text() == "old"
    with pytest.raises(Error, match="truncated"):
        tonearm.load(next(tmp_path.glob("*.part")))


def test_an_open_file_keeps_its_tensors_when_it_is_replaced(tmp_path):
    file = GgufFile(write(tmp_path / "a.gguf", "test", {}, {"a": torch.ones(8)}))
    write(tmp_path / "b.gguf", "test", {}, {"a": torch.zeros(8)}).replace(file.path)
    assert file.tensors["a"].read().all()


def test_bad_conversions_are_refused_and_write_nothing(checkpoint, package, tmp_path):
    head = "talker.code_predictor.lm_head.0.weight"
    broken = tiny.edited(checkpoint(), tmp_path / "nan", lambda t: t[head].fill_(torch.nan))
    lacking = tiny.edited(checkpoint(), tmp_path / "lack", lambda t: t.pop(head))
    (out := tmp_path / "out").mkdir()
    for options, message in [
        (dict(weights="fp16"), "choose from int4, int8"),
        (dict(output=out / "a.bin"), "end its name in .gguf"),
        (dict(output=out / "no/a.gguf"), "No such file"),
        (dict(model="en_US-ljspeech-medium"), "has no GGUF form"),
        (dict(model="ace-step-planner-4b"), "only a planner"),
        (dict(planner="4b"), "has no planner"),
        (dict(model=package, output=package), "overwrite the input"),
        (dict(model=broken), "not finite"),
        (dict(model=lacking), "lacks the tensor"),
    ]:
        with pytest.raises(Error, match=message):
            convert(**dict(model=checkpoint(), output=out / "a.gguf") | options)
    assert not list(out.iterdir())
