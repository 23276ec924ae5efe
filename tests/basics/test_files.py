"""A file appears whole or not at all, on any system."""

from pathlib import Path

import pytest

from tonearm import Error, files


@pytest.fixture
def old(tmp_path):
    (tmp_path / "a").write_text("old")
    return tmp_path / "a"


def refuse_replacing(monkeypatch, times):
    """As Windows does while anything has the old file open."""
    refusals = iter(range(times))

    def replace(path, target, replace=Path.replace):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace)


def test_replacing_outwaits_a_brief_reader(old, monkeypatch):
    refuse_replacing(monkeypatch, 3)
    with files.write_atomically(old) as file:
        file.write(b"new")
    assert old.read_text() == "new" and list(old.parent.iterdir()) == [old]


def test_a_file_that_stays_in_use_is_kept(old, monkeypatch):
    refuse_replacing(monkeypatch, 1000)
    with pytest.raises(Error, match="Access is denied"), files.write_atomically(old) as file:
        file.write(b"new")
    assert old.read_text() == "old" and list(old.parent.iterdir()) == [old]


def test_a_failed_writer_leaves_the_old_file(old):
    with pytest.raises(KeyboardInterrupt), files.write_atomically(old) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert old.read_text() == "old" and list(old.parent.iterdir()) == [old]
