"""Running the manual's examples as a reader would, in a folder that has the files they name."""

import glob
import io
import json
import re
import shlex
import subprocess
import symtable
import tomllib
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from unittest import mock

import numpy as np
from click.testing import CliRunner
from markdown_it import MarkdownIt

import tonearm
from support import books
from support.serving import as_file
from support.tools import ROOT, eventually
from tonearm.audio.decode import read_audio
from tonearm.cli import cli
from tonearm.files import user_path

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAID = "The boats lay still in the harbour, and the tide was out."
PLACEHOLDERS = {"MODEL": "whisper-base", "NAME...": "whisper-base"}
USUAL_ADDRESS = re.compile(r"(?:http://)?(?:localhost|127\.0\.0\.1):8000")
INPUT = re.compile(r"[\w*-]+\.(?:wav|flac|mp3|m4a|mp4|txt|md|epub|jpg|png)\b(?!\.)")
OUTPUT = re.compile(r"""(?: -o | --subtitles |\.save\(")([\w-]+\.\w+)""")
# These would install something, test tonearm itself, or use what npm fetched.
SET_UP = {"cd", "git", "mkdir", "mv", "npm", "pytest", "python", "scripts/test", "tar"}


@dataclass(frozen=True)
class Example:
    line: int
    is_python: bool
    code: str
    prints: str | None = None


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def examples_of(page):
    """A block of Python is one example, and so is each command in a block of shell."""
    for block in (token for token in tokens_of(page) if token.type == "fence"):
        first, text = block.map[0] + 2, block.content
        if block.info == "python":
            yield Example(first, True, text)
        elif block.info == "console":
            for command, printed in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                yield Example(first, False, command, printed)
        elif block.info in ("sh", "bash") or re.match(r"(tonearm|curl|pip) ", text):
            for command in re.finditer(r"^[^#\s](?:\\\n|.)*", text, re.MULTILINE):
                line = first + text.count("\n", 0, command.start())
                yield Example(line, False, command[0].replace("\\\n", ""))


def split_at(words, separator):
    return [list(run) for is_cut, run in groupby(words, separator.__eq__) if not is_cut]


class Reader:
    """Follows one page, in the current folder. `client` is the server at the usual address."""

    def __init__(self, page, speech, client):
        self._page, self._speech, self._client = page, speech, client
        self._names = {}
        self._made = None  # the path of what a request last made on the server

    def follow(self, example):
        outputs = set(OUTPUT.findall(re.sub(r" # .*", "", example.code)))
        for name in outputs:
            Path(name).unlink(missing_ok=True)
        for name in set(INPUT.findall(example.code)) - outputs:
            if not (path := Path(name.replace("*", "any"))).exists():
                path.write_bytes(self._contents(path))
        code = USUAL_ADDRESS.sub(self._client.url, example.code)
        if example.is_python:
            self._python(code)
        else:
            printed = self._shell(code)
            assert example.prints in (None, printed.decode(errors="replace").replace("\r", ""))
        for path in map(Path, outputs):  # Several takes are numbered.
            assert path.exists() or path.with_stem(f"{path.stem}-1").exists()

    def _contents(self, path):
        samples, rate = self._speech.samples, self._speech.rate
        match path.suffix:
            case ".txt" | ".md":
                return SAID.encode()
            case ".epub":
                return books.zipped(books.epub_members())
            case ".jpg" | ".png":
                return books.picture()
            case ".flac":  # It stands for a song, which has room for a span.
                return as_file(tonearm.Audio(np.resize(samples, 20 * rate), rate), "flac")
        self._speech.save(saved := path.with_suffix(path.suffix.replace("mp4", "m4a")))
        return saved.read_bytes()

    def _python(self, code):
        self._check_addresses(code)
        for symbol in symtable.symtable(code, self._page.name, "exec").get_symbols():
            if not (symbol.is_assigned() or symbol.is_imported()):
                self._supply(symbol.get_name())
        exec(code, self._names)

    def _supply(self, name):
        """What an example takes for granted."""
        model = "lfm3-audio" if self._page.stem == "conversation" else "whisper"
        transcript = tonearm.Transcript([tonearm.Segment(0, 3, SAID)], "en", 3)
        makers = {
            "tonearm": lambda: tonearm,
            "json": lambda: json,
            "input": lambda: lambda *_: "",
            "tts": lambda: tonearm.load("qwen3-tts"),
            "music": lambda: tonearm.load("ace-step"),
            "model": lambda: tonearm.load(model),
            "text": lambda: SAID,
            "chunks": lambda: [self._speech],
            "transcript": lambda: transcript,
            "edited": lambda: transcript.render("json"),
        }
        if name in makers:
            self._names[name] = makers[name]()

    def _shell(self, line):
        for pipeline in split_at(shlex.split(line, comments=True), "&&"):
            data = SAID.encode()  # Typed, for a command that waits for it.
            for words in split_at(pipeline, "|"):
                settings = dict(w.split("=", 1) for w in words if re.match(r"[A-Z_]+=", w))
                program, *arguments = words[len(settings) :]
                with mock.patch.dict("os.environ", settings):
                    data = self._run(program, arguments, data)
        return data

    def _run(self, program, arguments, data):
        match program:
            case "tonearm":
                return _tonearm(arguments, data)
            case "curl":
                return self._curl(arguments)
            case "echo":
                return " ".join(arguments).encode()
            case "aplay":
                assert read_audio(io.BytesIO(data), 60).duration
            case "pip":
                _check_install(arguments)
            case _:
                assert program in SET_UP, f"Teach tests/support/examples.py to run {program}."
        return b""

    def _curl(self, arguments):
        (url,) = (word for word in arguments if word.startswith(self._client.url))
        self._check_addresses(" ".join(arguments))
        id = (self._made or "").rpartition("/")[2]
        words = [word.replace("/ID", f"/{id}") for word in arguments]
        command = ["curl", "--silent", "--fail-with-body", "--noproxy", "*", *words]
        run = subprocess.run(command, capture_output=True)
        assert run.returncode == 0, run.stdout
        if run.stdout.startswith(b"{") and {"id", "status"} <= json.loads(run.stdout).keys():
            kind = url.removeprefix(self._client.url).split("/")[2]
            self._made = f"/v1/{kind}/{json.loads(run.stdout)['id']}"
            eventually(lambda: self._state()["status"] not in ("queued", "in_progress"))
            assert not self._state().get("error")
        return run.stdout

    def _state(self):
        return self._client.http.get(self._made).json()

    def _check_addresses(self, code):
        assert set(re.findall(r"\w+://[\w.:-]+", code)) <= {self._client.url}


def _tonearm(arguments, data):
    """In this process, since each command would spend seconds on importing PyTorch."""
    words = [str(user_path(w)) if w.startswith("~") else PLACEHOLDERS.get(w, w) for w in arguments]
    words = [name for word in words for name in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
    result = CliRunner().invoke(cli, words, input=data, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes


def _check_install(arguments):
    """tonearm is not on PyPI, so its name there would be a stranger's package."""
    assert arguments[0] == "install" and not any(w.startswith("tonearm") for w in arguments)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = re.findall(r"\[(\w+)\]", " ".join(arguments))
    assert set(extras) <= project["optional-dependencies"].keys()
