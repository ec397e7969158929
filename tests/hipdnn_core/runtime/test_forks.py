import os
import subprocess
import sys

import pytest

FORKS_DURING_BUILDS = """
import multiprocessing, sys, threading, time
import cudnn_compat as cudnn

def build(clip):
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.FLOAT, compute_data_type=cudnn.data_type.FLOAT,
                          device_property=cudnn.create_device_properties("gfx942"))
    graph.relu(graph.tensor([8]), upper_clip=clip).set_output(True)
    graph.build()

def keep_building():
    for clip in range(100, 10_000):
        build(clip)
        built.set()
        if done.is_set():
            return

built, done = threading.Event(), threading.Event()
thread = threading.Thread(target=keep_building)
thread.start()
while "triton" not in sys.modules:
    time.sleep(0.001)
statuses = []
for clip in (1, 2):  # while Triton is being imported, and while it compiles
    child = multiprocessing.get_context("fork").Process(target=build, args=[clip])
    child.start()
    child.join(60)
    statuses.append(child.exitcode)
    child.kill()
    built.wait()
done.set()
thread.join()
print(statuses)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_compiles_though_another_thread_was_compiling(tmp_path):
    caches = {"HIPDNN_CACHE_DIR": str(tmp_path / "ours"), "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    command = [sys.executable, "-c", FORKS_DURING_BUILDS]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | caches, timeout=300)
    assert run.stdout.strip() == "[0, 0]", run.stderr
