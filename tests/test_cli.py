import base64
import csv
import json
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import SMALL, Trap, always, rewrite, weights
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO

from sb3_pool_explore import PoolDQN
from sb3_pool_explore.cli import main, options
from sb3_pool_explore.cli.progress import ProgressBar
from sb3_pool_explore.runs import evaluation, recorder
from sb3_pool_explore.runs.evaluation import Evaluator
from sb3_pool_explore.sources.finding import expand
from sb3_pool_explore.study.results import read_results


def test_help_does_not_import_torch():
    script = "import sys; sys.modules['torch'] = None; from sb3_pool_explore.cli import main; main(['--help'])"
    assert "audition" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_train_ends_with_table_scores_picture_and_model(capsys, monkeypatch):
    monkeypatch.setattr(options, "FINAL_GAMES", 2)
    assert main(["train", "breakout", "--steps", "2e2", "--n-envs", "2", "--sources", "starter:Carnival"]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("Carnival", "the learner", "uniform random"))
    run = Path("runs/BreakoutNoFrameskip-v4_1")
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert PoolDQN.load(run / "BreakoutNoFrameskip-v4.zip").num_timesteps == 200
    monkeypatch.setattr(Evaluator, "__call__", lambda *args: [0.0, 1.0])
    assert main(["train", "--resume", str(run / "BreakoutNoFrameskip-v4.zip"), "--steps", "8"]) == 0
    assert np.array_equal(weights(model_in(run)), weights(model_in("runs/BreakoutNoFrameskip-v4_2")))


def test_the_default_run_ends_on_time_and_resumes_into_a_new_folder(monkeypatch):
    monkeypatch.setattr(options, "DEFAULT_SECONDS", 0.2)
    assert main(["train", "CartPole-v1"]) == 0
    first = "runs/CartPole-v1_1/CartPole-v1.zip"
    assert main(["train", "CartPole-v1", "--resume", first, "--steps", "16"]) == 0
    assert 0 < PoolDQN.load(first).num_timesteps == PoolDQN.load(first.replace("_1", "_2")).num_timesteps - 16 < 50_000


def test_a_rate_that_was_a_function_goes_on_without_its_cooling():
    cooling = {"learning_rate": lambda _: 0.003, "cooling_steps": 10, "cooldown_fraction": 0.5}
    PoolDQN("MlpPolicy", "CartPole-v1", **SMALL | cooling).learn(100).save("cooled")
    assert main(["train", "CartPole-v1", "--resume", "cooled.zip", "--steps", "8"]) == 0
    assert model_in("runs/CartPole-v1_1").learning_rate == 0.003


def test_a_run_that_ends_by_the_clock_has_its_cooldown(monkeypatch):
    """The clock is a second for each step, so time is up long before the preset's 50,000."""
    monkeypatch.setattr(recorder.Recorder, "seconds", property(lambda self: self.model.num_timesteps + 1e-9))
    monkeypatch.setattr(options, "DEFAULT_SECONDS", 800)
    assert main(["train", "CartPole-v1", "--set", "cooldown_fraction=0.5"]) == 0
    rate = model_in("runs/CartPole-v1_1").policy.optimizer.param_groups[0]["lr"]
    assert rate == pytest.approx(1e-3 * 32 / 400)  # the last whole rollout began 32 steps before the end


@pytest.mark.parametrize("most_share", [0, 100])
def test_default_evaluations_wait_for_the_first_update_and_are_broken_off_if_too_long(most_share, monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_SHARE", most_share)
    assert main(["train", "CartPole-v1", "--steps", "640"]) == 0
    *early, last = json.loads(Path("runs/CartPole-v1_1/result.json").read_text())["evaluations"]
    assert len(last["scores"]) == 10 and bool(early) == bool(most_share)
    assert all(evaluation["step"] > 500 for evaluation in early)


def model_in(folder):
    return PoolDQN.load(next(Path(folder).glob("*-v?.zip")))


def test_a_real_sigterm_saves():
    command = [sys.executable, "-m", "sb3_pool_explore", "train", "CartPole-v1", "--steps", "3e4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        shown = b""
        while b"steps" not in shown and process.poll() is None:
            shown += process.stderr.read(1)
        process.terminate()
        assert b"sb3-pool train CartPole-v1 --resume runs/CartPole-v1_1" in process.communicate()[0]
    assert process.returncode == 143 and 0 < model_in("runs/CartPole-v1_1").num_timesteps < 30_000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_run_goes_on_from_its_folder_alone(number, monkeypatch, cartpole_zip, tmp_path):
    shutil.copy(cartpole_zip, "agent.zip")
    command = ["train", "CartPole-v1", "--steps", "900", "--n-envs", "2", "--seed", "7", "--sources", "agent.zip"]
    assert main([*command, "--out", "unbroken"]) == 0
    previous = signal.signal(number, signal.default_int_handler)  # not ignored, however pytest was started
    with monkeypatch.context() as patch, suppress(SystemExit):
        patch.setattr(ProgressBar, "_on_step", lambda bar: bar.num_timesteps != 600 or not signal.raise_signal(number))
        assert main(command) == 130
    signal.signal(number, previous)
    assert model_in("runs/CartPole-v1_1").num_timesteps == 608
    monkeypatch.chdir("runs")
    assert main(["train", "--resume", "CartPole-v1_1"]) == 0
    folders = [tmp_path / name / "CartPole-v1_1" for name in ("runs", "unbroken")]
    assert np.array_equal(*(weights(model_in(folder)) for folder in folders))
    resumed, unbroken = (json.loads((folder / "result.json").read_text()) for folder in folders)
    assert resumed["evaluations"][-1]["scores"] == unbroken["evaluations"][-1]["scores"]
    assert [point["loss"] for point in resumed["trace"]] == [point["loss"] for point in unbroken["trace"]]


def test_compare_adds_the_run_that_no_pool_gives_and_goes_on_with_it_after_a_stop(capsys, monkeypatch):
    command = ["train", "CartPole-v1", "--steps", "640", "--seed", "3"]
    assert main([*command, "--out", "alone"]) == 0

    def stop_the_second(bar):
        if bar.num_timesteps == 550 and not bar.model.scoreboard.sources:
            raise KeyboardInterrupt
        return True

    with monkeypatch.context() as patch:
        patch.setattr(ProgressBar, "_on_step", stop_the_second)
        assert main([*command, "--sources", "held", "--compare"]) == 130
    assert "--resume runs/CartPole-v1_1\n" in capsys.readouterr().out
    assert main(["train", "--resume", "runs/CartPole-v1_1"]) == 0
    assert "the same without the pool" in capsys.readouterr().out
    pooled, control = model_in("runs/CartPole-v1_1"), model_in("runs/CartPole-v1_1/without_pool")
    assert np.array_equal(weights(control), weights(model_in("alone/CartPole-v1_1")))
    assert pooled.num_timesteps == 640 and pooled.pool_summary()[0].steps
    assert expand("runs/CartPole-v1_1") == [str(Path("runs/CartPole-v1_1/CartPole-v1.zip").absolute())]
    assert len(read_results(Path("runs")).methods) == 2
    assert main(["train", "--compare", "--resume", "runs/CartPole-v1_1/CartPole-v1.zip"]) == 2
    assert "needs a new run" in capsys.readouterr().err


def test_a_folder_can_be_made_longer_but_not_another_run(capsys):
    assert main(["train", "CartPole-v1", "--steps", "32"]) == 0
    resume = ["--resume", "runs/CartPole-v1_1"]
    for other in ("Acrobot-v1", "--seed 1", "--n-envs 2", "--preset thesis", "--compare"):
        assert main(["train", *other.split(), *resume]) == 2
        assert "began with another" in capsys.readouterr().err
    assert main(["train", "CartPole-v1", "--steps", "64", "--seed", "0", *resume]) == 0
    assert model_in("runs/CartPole-v1_1").num_timesteps == 64


def test_a_model_brings_its_options_weights_and_records(monkeypatch):
    monkeypatch.setattr(Evaluator, "__call__", lambda *args: [0.0, 1.0])
    typed = "Pong --steps 40 --n-envs 2 --seed 7 --preset pong_paper --distance vertical --sources held"
    assert main(["train", *typed.split(), "--out", "first"]) == 0
    assert (
        main(["train", "--steps", "8", "--resume", str(next(Path("first").rglob("*-v4.zip"))), "--out", "second"]) == 0
    )
    first, second = (json.loads(next(Path(out).rglob("settings.json")).read_text()) for out in ("first", "second"))
    assert second["seed"] == 7 and second["settings"]["n_timesteps"] == 48
    del first["settings"]["n_timesteps"], first["settings"]["source_models"]
    assert first["settings"].items() <= second["settings"].items()
    before, after = (model_in(next(Path(out).iterdir())) for out in ("first", "second"))
    assert np.array_equal(weights(before), weights(after))
    assert after.scoreboard.learner.steps + after.pool_summary()[0].steps == 48


def trapped(data):
    for name in ("_last_obs", "lr_schedule", "policy_class", "observation_space", "learning_rate"):
        data[name][":serialized:"] = base64.b64encode(pickle.dumps(Trap())).decode()


@pytest.mark.parametrize("algorithm", [DQN, QRDQN])
def test_a_plain_model_goes_on_and_none_of_its_pickles_run(algorithm):
    options = {"learning_rate": lambda _: 0.003, "train_freq": 3, "policy_kwargs": {"activation_fn": th.nn.Tanh}}
    original = algorithm("MlpPolicy", "CartPole-v1", n_steps=2, **options, **SMALL).learn(90)
    original.save("model")
    assert main(["train", "CartPole-v1", "--steps", "60", "--resume", rewrite("model.zip", "x.zip", trapped)]) == 0
    model = algorithm.load("runs/CartPole-v1_1/CartPole-v1.zip")
    assert not Path("sprung").exists()
    assert (model.num_timesteps, model.learning_rate, model.train_freq.frequency, model.n_steps) == (150, 0.003, 3, 2)
    assert model.policy.optimizer.state_dict()["state"][0]["step"] == model._n_updates > original._n_updates


@pytest.mark.parametrize(
    "change",
    [
        {"policy_kwargs": "__import__('os').mkdir('sprung')"},
        {"policy_kwargs": {"activation_fn": "os.abort"}},
        {"env_wrapper": [{"os.mkdir": {}}]},
        {"tensorboard_log": "sprung"},
    ],
)
def test_a_strangers_folder_runs_no_code(change, capsys):
    settings = {"policy": "MlpPolicy", "n_timesteps": 8} | change
    spec = {"env_id": "CartPole-v1", "algo": "pool_dqn", "seed": 0, "evaluations": 0, "eval_episodes": 1}
    Path("settings.json").write_text(json.dumps(spec | {"settings": settings}))
    assert main(["train", "--resume", "."]) == 2
    assert "does not take from a file" in capsys.readouterr().err and not Path("sprung").exists()


def test_models_that_cannot_go_on_are_refused_with_a_mend(capsys, cartpole_zip):
    PPO("MlpPolicy", "CartPole-v1").save("ppo")
    for game, file, mend in (("CartPole-v1", "ppo", "--sources"), ("Acrobot-v1", cartpole_zip, "its game")):
        assert main(["train", game, "--resume", str(file)]) == 2
        assert mend in capsys.readouterr().err and not Path("runs").exists()


def test_games_without_a_time_limit_end(monkeypatch):
    monkeypatch.setattr(evaluation, "TIME_LIMIT", 50)
    assert Evaluator("CliffWalking-v1", {}, 0, 2)(always(0)) == [-50, -50]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train DemonAtack", "Did you mean 'DemonAttack'"),
        ("train Pendulum-v1", "Discrete"),
        ("train CartPole-v1 --sources nowhere.zip", "nowhere.zip"),
        ("train Breakout --distance manhattan --n-envs 1", "only on Pong"),
        ("train CartPole-v1 --preset tesis", "Did you mean 'thesis'"),
        ("train CartPole-v1 --compare", "Give --sources"),
        ("train", "Name the game"),
        ("train CartPole-v1 --resume nowhere", "no file or folder"),
        ("train CartPole-v1 --resume .", "settings.json"),
        ("train CartPole-v1 --n-envs 1e6", "from 1 to 4096"),
        ("audition Pnog starter", "Did you mean 'Pong'"),
        ("audition Pendulum-v1 held", "Discrete"),
        ("train CartPole-v1 --set gama=0.9", "Did you mean 'gamma'"),
        ("train CartPole-v1 --set gamma", "KEY=VALUE"),
        ("train CartPole-v1 --set gamma.x=1", "Set it whole"),
        ("train CartPole-v1 --set env_kwargs.sise=1", "sise"),
        ("train CartPole-v1 --algo pool_qrdn", "Did you mean 'pool_qrdqn'"),
        ("train CartPole-v1 --conf-file nowhere.yml", "no file"),
        ("train nowhere:Maze-v0", "Cannot import nowhere"),
        ("play nowhere", "no such file"),
        ("play . --video game.avi", ".mp4 or .gif"),
        ("report nowhere", "no results"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(command, message, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_audition_ranks_sources_beside_random_play(capsys):
    assert main(["audition", "Breakout,Carnival", "starter:Carnival", "--episodes", "3", "--out", "out"]) == 0
    with open("out/audition.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["game"] == "Carnival"]
    assert {row["source"] for row in rows} == {"Carnival", "uniform", "held"}
    assert [float(row["score"]) for row in rows] == sorted((float(row["score"]) for row in rows), reverse=True)
    assert all(float(row["score low"]) <= float(row["score"]) for row in rows)
    assert Path("out/audition.png").exists() and "beats random" in capsys.readouterr().out


def test_a_model_file_cannot_have_a_function_imported(capsys):
    Path("planted.py").write_text("import os\nos.mkdir('sprung')\nact = int\n")
    PoolDQN("MlpPolicy", "CartPole-v1", source_models="held").save("plain")
    rewrite("plain.zip", "theirs.zip", lambda data: data["saved_pool"].update(sources=[{"source": "planted:act"}]))
    assert main(["train", "CartPole-v1", "--resume", "theirs.zip", "--steps", "10"]) == 2
    assert "asks for planted:act" in capsys.readouterr().err
    with pytest.raises(FileNotFoundError):
        PoolDQN.load("theirs", gym.make("CartPole-v1")).learn(10)
    assert not Path("sprung").exists()
