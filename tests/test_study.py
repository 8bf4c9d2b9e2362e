import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from helpers import ROOT

from sb3_pool_explore import PoolDQN
from sb3_pool_explore.cli import main
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.study import executors, folder
from sb3_pool_explore.study.specification import read_study

STUDY = """\
seeds: 2
evaluations: 2
eval_episodes: 2
settings:
  n_timesteps: 6e2
tasks: [CartPole-v1]
methods:
  alone:
  pool:
    source_models: [held]
"""


def write(text, name="study.yml"):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def study(text, *arguments, out="out"):
    return main(["study", str(write(text)), "--out", out, *arguments])


def results(out="out"):
    return {
        str(path.parent.relative_to(f"{out}/runs")): path.stat().st_mtime_ns
        for path in Path(out).glob("runs/*/*/*/result.json")
    }


@pytest.fixture
def in_threads(monkeypatch):
    """The GPU's executor, which also spares these tests the start of a process."""
    monkeypatch.setattr(folder, "run_locally", lambda runs, workers: executors.run_on(executors.StreamWorker, 2, runs))


def test_a_study_runs_once_and_changed_settings_are_set_aside(in_threads):
    assert study(STUDY) == 0
    first = results()
    assert len(first) == 4 and Path("out/report.html").exists()
    run = Path("out/runs/CartPole-v1/pool/seed-1")
    result = json.loads((run / "result.json").read_text())
    assert [point["step"] for point in result["evaluations"]] == [0, 300, 608] and "torch" in result["versions"]
    assert PoolDQN.load(run / "model.zip").pool_summary()[0].steps == result["sources"][0]["steps"] > 0
    assert study(STUDY) == 0 and results() == first
    assert study(STUDY + "    gamma: 0.9\n") == 0
    assert [name for name in sorted(first) if results()[name] != first[name]] == [
        f"CartPole-v1/pool/seed-{n}" for n in (0, 1)
    ]
    assert len(list(Path("out/.replaced").rglob("model.zip"))) == 2


def test_a_studys_models_are_the_next_ones_sources_and_a_changed_source_reruns(in_threads):
    study(STUDY, out="first")
    second = STUDY.replace("[held]", "first/runs/{task}/alone").replace("seeds: 2", "seeds: 1")
    assert study(second) == 0
    assert "seed-1/model" in Path("out/sources.csv").read_text()
    before = results()
    study(STUDY.replace("6e2", "7e2"), out="first")
    study(second)
    assert [name for name in before if results()[name] != before[name]] == ["CartPole-v1/pool/seed-0"]


class Fails(gym.Wrapper):
    def __init__(self, env, crash):
        super().__init__(env)
        self.crash = crash

    def step(self, action):
        if self.crash:
            os._exit(1)
        raise RuntimeError("the env broke")


def test_an_error_or_a_crash_costs_one_run():
    failing = "".join(
        f"  {name}:\n    env_wrapper: {{test_study.Fails: {{crash: {name == 'crash'}}}}}\n"
        for name in ("error", "crash")
    )
    assert (
        study(STUDY.replace("methods:\n", f"methods:\n{failing}").replace("seeds: 2", "seeds: 1"), "--workers", "1")
        == 1
    )
    assert sorted(results()) == ["CartPole-v1/alone/seed-0", "CartPole-v1/pool/seed-0"]
    assert "the env broke" in Path("out/runs/CartPole-v1/error/seed-0/error.txt").read_text()
    assert "2 runs failed" in Path("out/report.html").read_text()


def test_a_killed_study_leaves_no_worker_and_goes_on(in_threads):
    text = STUDY.replace("6e2", "2e3")
    with subprocess.Popen(
        [sys.executable, "-m", "sb3_pool_explore", "study", write(text), "--out", "out", "--workers", "1"]
    ) as process:
        while not results() and process.poll() is None:
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children()
        process.kill()
    kept = results()
    assert 0 < len(kept) < 4
    assert study(text) == 0
    assert len(results()) == 4 and kept.items() <= results().items()
    assert not [worker for worker in workers if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "sedes:", "Did you mean 'seeds'"),
        ("n_timesteps", "n_timestep", "Did you mean 'n_timesteps'"),
        ("[CartPole-v1]", "[CartPole-v1, Breakot]", "Did you mean 'Breakout'"),
        ("[held]", "[gone.zip]", "gone.zip"),
        ("[held]", "[starter:Alien]", "expects observations"),
        ("source_models: [held]", "strategy: thessis", "Did you mean 'thesis'"),
        ("source_models: [held]", "learning_rate: 0,001", "not 0,001"),
        ("source_models: [held]", "env_wrapper: nowhere.Wrapper", "Cannot import"),
        ("  pool:", "  alone:", "given twice"),
        ("  pool:", "  no:", "in quotes"),
        ("  pool:", "  ..:", "becomes a folder"),
        ("  pool:", "\tpool:", "not valid YAML"),
        ("6e2", "20,000", "whole number"),
        ("seeds: 2", "seeds: 1e9", "100,000"),
    ],
)
def test_mistakes_fail_before_anything_runs(old, new, message, capsys):
    assert study(STUDY.replace(old, new)) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_study_can_be_cut_down():
    file = ROOT / "benchmarks/studies/thesis_fig_4_1.yml"
    runs = read_study(file, scale=0.01, seeds=2, only=["Amidar"]).runs
    assert {(run.task, run.seed) for run in runs} == {("Amidar", 0), ("Amidar", 1)}
    (settings, _) = (run.settings for run in runs if run.method == "pool")
    assert (settings["n_timesteps"], settings["strategy_kwargs"]["steps"], settings["buffer_size"]) == (
        10_000,
        3000,
        10_000,
    )


def test_a_file_as_people_save_it_reads_the_same(cartpole_zip, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("é à").mkdir()
    shutil.copy(cartpole_zip, "é à/agent.zip")
    clean = read_study(write(STUDY.replace("6e2", "600").replace("held", str(tmp_path / "é à/agent.zip"))))
    Path("study.yml").write_text(
        STUDY.replace("held", "~/é à/agent").replace(": 2", ': "2"'), encoding="utf-8-sig", newline="\r\n"
    )
    assert read_study(Path("study.yml")) == clean


@pytest.mark.parametrize("file", sorted(ROOT.glob("*/studies/*.yml")), ids=lambda file: file.stem)
def test_shipped_studies_are_valid(file):
    try:
        assert read_study(file).runs
    except InputError as error:
        assert "runs/" in str(error)  # its sources are another study's models
