import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from helpers import ROOT, weights
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pool_explore import PoolDQN
from sb3_pool_explore.cli import main
from sb3_pool_explore.runs import source_files
from sb3_pool_explore.runs.run import Run
from sb3_pool_explore.settings import read_yaml
from sb3_pool_explore.study import folder
from sb3_pool_explore.study.specification import read_study
from sb3_pool_explore.system.state import load_state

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
def in_this_process(monkeypatch):
    """Spares a test the start of the workers."""

    def run_here(runs, out, workers):
        for run in runs:
            Run(run).execute(out / run.folder)
            yield run, None

    monkeypatch.setattr(folder, "run_locally", run_here)


def test_a_study_runs_once_and_changed_settings_are_set_aside(in_this_process):
    assert study(STUDY) == 0
    first = results()
    assert len(first) == 4 and Path("out/report.html").exists()
    run = Path("out/runs/CartPole-v1/pool/seed-1")
    result = json.loads((run / "result.json").read_text())
    assert [point["step"] for point in result["evaluations"]] == [0, 304, 608] and "torch" in result["versions"]
    assert PoolDQN.load(run / "model.zip").pool_summary()[0].steps == result["sources"][0]["steps"] > 0
    assert study(STUDY) == 0 and results() == first
    assert study(STUDY + "    gamma: 0.9\n") == 0
    assert [name for name in sorted(first) if results()[name] != first[name]] == [
        f"CartPole-v1/pool/seed-{n}" for n in (0, 1)
    ]
    assert len(list(Path("out/.replaced").rglob("model.zip"))) == 2


def test_a_studys_models_are_the_next_ones_sources_and_a_changed_source_reruns(in_this_process):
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


def test_a_killed_study_leaves_no_worker_and_goes_on(in_this_process):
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
def test_shipped_studies_are_valid(file, monkeypatch):
    """Other studies' models, which are not here, are stood in for."""
    for package in ("minigrid", "minatar"):
        if package in file.read_text():
            pytest.importorskip(package)
    monkeypatch.setattr(source_files, "expand", lambda place, root=None: ["starter:Alien"])
    runs = read_study(file).runs
    assert {run.method for run in runs} == read_yaml(file)["methods"].keys()


@pytest.mark.parametrize("name", ["baseline", "title", "name", "env"])
def test_a_methods_name_does_not_change_its_settings(name):
    runs = read_study(write(STUDY.replace("alone:", f"{name}: {{n_timesteps: 2e4, learning_rate: 1e-3}}"))).runs
    assert (runs[0].settings["n_timesteps"], runs[0].settings["learning_rate"]) == (20_000, 0.001)


def test_a_later_exploration_fraction_outranks_earlier_steps():
    text = STUDY.replace("6e2", "6e2\n  exploration_steps: 9").replace("alone:", "alone: {exploration_fraction: 0.5}")
    assert [run.settings.get("exploration_steps") for run in read_study(write(text)).runs[:2]] == [None, 9]


ONE_RUN = STUDY.replace("seeds: 2", "seeds: 1").replace("  alone:\n", "")


def test_a_scaled_study_goes_beside_a_full_one(in_this_process):
    study(ONE_RUN)
    full, manifest = results(), Path("out/study.json").read_bytes()
    assert study(ONE_RUN, "--scale", "0.1") == 0
    assert (results(), Path("out/study.json").read_bytes()) == (full, manifest)
    assert Path("out/scale-0.1/report.html").exists()


def test_new_statistics_beside_a_source_rerun_it(in_this_process, cartpole_zip):
    shutil.copy(cartpole_zip, "agent.zip")
    text, normalizer, times = ONE_RUN.replace("held", "agent.zip"), VecNormalize(make_vec_env("CartPole-v1")), []
    for mean in (0, 0, 1):
        normalizer.obs_rms.mean[:] = mean
        Path("vecnormalize.pkl").write_bytes(pickle.dumps(normalizer))
        assert study(text, "--scale", "0.1") == 0
        times.append(results())
    assert times[0] == times[1] != times[2]


class SignalsOnce(gym.Wrapper):
    """Sends SIGTERM to the study at a step of training, or of the second evaluation."""

    def __init__(self, env, during):
        super().__init__(env)
        self.during, self.steps, self.seeds = during, 0, []

    def reset(self, *, seed=None, options=None):
        self.seeds += [seed] * (seed is not None)
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        self.steps += 1
        is_due = len(self.seeds) == 2 if self.during == "scoring" else self.steps == 550 and self.seeds[0] < 10**6
        if is_due and os.path.exists("armed"):
            pid = int(Path("armed").read_text())
            os.remove("armed")
            os.kill(pid, signal.SIGTERM)
            time.sleep(2 * (pid != os.getpid()))  # until the study has passed it on
        return self.env.step(action)


def outcome(out):
    run = Path(out, "runs/CartPole-v1/pool/seed-0")
    result = json.loads((run / "result.json").read_text())
    for point in result["evaluations"]:
        del point["seconds"]
    return result, weights(PoolDQN.load(run / "model.zip", device="cpu")).tolist()


def stop_and_rerun(during):
    text = ONE_RUN.replace("6e2", f"6e2\n  env_wrapper: {{test_study.SignalsOnce: {{during: {during}}}}}")
    Path("armed").write_text(str(os.getpid()))
    with pytest.raises(SystemExit):
        study(text)
    assert not results() and not list(Path("out").rglob("*.zip"))
    stopped_at = load_state(next(Path("out").rglob("state")))["model"]["attributes"]["num_timesteps"]
    assert stopped_at == {"scoring": 304, "training": 560}[during]
    assert study(text) == study(text, out="unbroken") == 0
    assert outcome("out") == outcome("unbroken")
    assert not list(Path("out").rglob("checkpoint"))


@pytest.mark.parametrize("during", ["training", "scoring"])
def test_a_stopped_run_ends_as_an_unbroken_one(during, in_this_process, device):
    stop_and_rerun(during)


def test_a_signal_to_the_study_reaches_its_workers():
    stop_and_rerun("training")


def test_methods_may_be_a_function_ppo_or_a_fine_tuned_dqn(in_this_process, cartpole_zip):
    write("def lean(observation):\n    return int(observation[2] > 0)\n", "my_rules.py")
    methods = f"""
  rule: {{source_models: "my_rules:lean"}}
  ppo: {{algo: ppo}}
  tuned: {{algo: dqn, init_from: {cartpole_zip}, learning_starts: 1000}}
"""
    text = STUDY.replace("seeds: 2", "seeds: 1").partition("methods:")[0] + "methods:" + methods
    assert study(text) == 0
    assert "CartPole-v1,rule,lean" in Path("out/sources.csv").read_text()
    assert PPO.load("out/runs/CartPole-v1/ppo/seed-0/model").num_timesteps >= 600
    assert (weights(DQN.load("out/runs/CartPole-v1/tuned/seed-0/model")) == weights(DQN.load(cartpole_zip))).all()
    first = results()
    write("def lean(observation):\n    return 0\n", "my_rules.py")
    assert study(text) == 0
    assert [run for run, written in results().items() if written != first[run]] == ["CartPole-v1/rule/seed-0"]
