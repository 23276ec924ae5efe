"""The processes that encode audio."""

import os
import subprocess
import sys
import time

import psutil
import pytest
from support.tools import eventually

from tonearm.errors import Error, ModelError, check_usable
from tonearm.workers import Worker


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.shutdown()


def test_results_and_errors_come_back_and_printing_disturbs_neither(worker):
    assert worker.submit(print, "noise").result() is None
    with pytest.raises(Error, match="is closed"):
        worker.submit(check_usable, True, 0).result()
    assert worker.submit(os.getpid).result() != os.getpid()


def test_shutting_down_ends_work_in_hand_with_an_error(worker):
    busy = worker.submit(time.sleep, 600)
    eventually(busy.running)
    worker.shutdown()
    with pytest.raises(ModelError, match="has stopped"):
        busy.result()


def test_it_runs_no_script_of_the_users_and_ends_when_its_parent_is_killed(tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit('a module in the working folder')")
    script = tmp_path / "scripts" / "unguarded.py"
    script.parent.mkdir()
    script.write_text(
        "import os; from tonearm.workers import Worker\n"
        "worker = Worker(); print(worker.submit(os.getpid).result(), flush=True); input()"
    )
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with subprocess.Popen([sys.executable, script], cwd=tmp_path, **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        assert not child.children()
        parent.kill()
    eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
