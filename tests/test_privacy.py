import os
import subprocess
import sys


def test_onnx_runtime_keeps_no_device_id_and_queues_no_report(tmp_path):
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(tmp_path))
    environment = os.environ | homes
    del environment["ORT_DISABLE_TELEMETRY"]
    program = "import os, tonearm; assert os.environ['ORT_DISABLE_TELEMETRY']; import onnxruntime"
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
