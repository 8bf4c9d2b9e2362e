"""What checkpoints cost, and what a stop loses.

    python benchmarks/resume.py [--game Freeway]

It runs `sb3-pool train GAME`, sends SIGTERM half-way and resumes the folder. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from figures import write_figures

from sb3_pool_explore import ResumeCallback, cli
from sb3_pool_explore.cli.options import DEFAULT_SECONDS
from sb3_pool_explore.runs.stored import SavedModel


def timed(name):
    """Has a method of ResumeCallback note when each call starts and ends."""
    method, spans = getattr(ResumeCallback, name), []

    def wrapper(*args):
        started = time.monotonic()
        method(*args)
        spans.append((started, time.monotonic()))

    setattr(ResumeCallback, name, wrapper)
    return spans


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Freeway")
    game = parser.parse_args().game
    saves, restores = timed("_save"), timed("_restore")
    out = Path("runs", f"resume-{time.time_ns()}")
    threading.Timer(DEFAULT_SECONDS / 2, os.kill, (os.getpid(), signal.SIGTERM)).start()
    started = time.monotonic()
    with suppress(SystemExit):
        cli.main(["train", game, "--out", str(out)])
    exit_seconds, (folder,) = time.monotonic() - started - DEFAULT_SECONDS / 2, out.iterdir()
    stopped_at = SavedModel.read(next(folder.glob(f"*{game}*.zip"))).data["num_timesteps"]
    cli.main(["train", "--resume", str(folder)])
    result = json.loads((folder / "result.json").read_text())
    scored = [point for point in result["trace"] if point["score"] is not None]
    row = {
        "game": game,
        "steps": result["evaluations"][-1]["step"],
        "stopped_at": stopped_at,
        "seconds_in_all": time.monotonic() - started,
        "checkpoints": len(saves),
        "checkpoint_share": sum(end - start for start, end in saves) / DEFAULT_SECONDS,
        "seconds_to_exit": exit_seconds,
        "seconds_to_restore": restores[0][1] - restores[0][0],
        "checkpoint_megabytes": sum(file.stat().st_size for file in (folder / "checkpoint").iterdir()) / 1e6,
        "final_score": fmean(result["evaluations"][-1]["scores"]),
    }
    row = {key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()}
    write_figures(f"resume_{game}", [row, {"curve": [[point["step"], round(point["score"], 1)] for point in scored]}])


if __name__ == "__main__":
    main()
