import json
import signal

from tests.support import wait_until


def test_sigusr1_logs_where_every_thread_and_task_stands(deployment):
    worker = deployment.start_worker(log_level="ERROR")
    worker.process.send_signal(signal.SIGUSR1)
    [line] = wait_until(lambda: [line for line in worker.log().splitlines() if line.endswith("]}}")], "the stacks")
    stacks = json.loads(line)["stacks"]
    assert any(name.startswith("thread MainThread") for name in stacks)
    assert any("Worker.run" in frame for name, stack in stacks.items() if name.startswith("task") for frame in stack)
    assert worker.is_ready()
