"""Keeps a benchmark's figures in results/, with the machine that they come from."""

import json
import os
import platform
import re
import sys
from pathlib import Path
from statistics import fmean

import torch as th

from sb3_pool_explore.networks.forward import compute_dtype
from sb3_pool_explore.study.statistics import mean_interval
from sb3_pool_explore.system.files import atomic_write
from sb3_pool_explore.system.limits import core_count

FOLDER = Path(os.environ.get("RESULTS_FOLDER", Path(__file__).parent / "results"))
HAS_GPU = th.cuda.is_available()
HAS_BF16 = compute_dtype("auto", th.device("cpu")) == th.bfloat16


def machine():
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name, family = (re.search(rf"{key}\s*: (.*)", described) for key in ("model name", "cpu family"))
    gpu = th.cuda.get_device_name() if HAS_GPU else None
    return {
        "cpu": name[1] if name else platform.processor(),
        "cpu_family": family and int(family[1]),
        "bf16": HAS_BF16,
        "cores": core_count(),
        "gpu": gpu,
        "torch": th.__version__,
    }


def _file(name, on_gpu):
    """A GPU's figures get a file of their own."""
    return FOLDER / f"{name}{'_gpu' * on_gpu}.json"


def write_figures(name, rows, on_gpu=HAS_GPU):
    """A row per line."""
    file = _file(name, on_gpu)
    lines = ",\n  ".join(map(json.dumps, rows))
    with atomic_write(file) as stream:
        stream.write(f'{{"machine": {json.dumps(machine())},\n "rows": [\n  {lines}\n]}}\n'.encode())
    print(f"Wrote {file}")


def read_figures(name, on_gpu=False):
    file = _file(name, on_gpu)
    return json.loads(file.read_text())["rows"] if file.exists() else []


def markdown(headings, rows):
    return "\n".join(
        [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    )


def with_interval(estimate):
    """To two or three digits."""
    size = abs(estimate.value)
    return "{:,.{digits}f} [{:,.{digits}f}, {:,.{digits}f}]".format(*estimate, digits=(size <= 1) + (size < 10))


def mean_over_training(runs):
    """Across seeds, without the evaluation at step 0."""
    return with_interval(mean_interval([fmean(run["scores"][1:]) for run in runs]))
