"""What a failed run keeps: the logs of its workers and brokers, and its history."""

import json
from dataclasses import asdict
from pathlib import Path

KEPT = Path(__file__).parents[2] / "build" / "faults"


def keep(deployment, kafka, diary, verdict):
    """Returns the directory. There is no verdict if the run ended with an error."""
    directory = KEPT / deployment.app_id
    directory.mkdir(parents=True)
    files = {f"{worker.name}.log": worker.log() for worker in deployment.workers}
    files |= {f"kafka-{node}.log": kafka.log(node) for node in kafka.nodes}
    files["faults.log"] = "".join(f"{line}\n" for line in diary)
    if verdict:
        files["problems.log"] = "".join(f"{problem}\n" for problem in verdict.problems)
        files["standings.json"] = json.dumps(verdict.history.standings)
        for name in ("sends", "outcomes", "summaries"):
            files[f"{name}.jsonl"] = "".join(f"{json.dumps(asdict(each))}\n" for each in getattr(verdict.history, name))
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory
