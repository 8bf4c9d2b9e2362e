"""The command on a user's own env: its settings, its folder, `play` and `report`."""

import csv
import json
import sys
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
from gymnasium import spaces
from helpers import SMALL, Echo, images
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pool_explore import PoolDQN, load_source, preset
from sb3_pool_explore.cli import main
from sb3_pool_explore.runs.evaluation import Evaluator
from sb3_pool_explore.study.results import read_results

GRID = spaces.Box(0, 255, (7, 7, 3), np.uint8)
SPACES = {
    "tuple": spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]),
    "nested": spaces.Dict(a=spaces.Dict(b=spaces.Discrete(3))),
    "dict": spaces.Dict(a=spaces.Box(0, 1, (3,)), b=images(1)),
    "grid": GRID,
    "grid_dict": spaces.Dict(image=GRID, direction=spaces.Discrete(4)),
    "picture": spaces.Box(0, 255, (40, 40, 3), np.uint8),
    "text": spaces.Dict(image=GRID, mission=spaces.Text(9)),
}
QUICK = ["--steps", "48", "--set", "learning_starts=16", "batch_size=4"]

for name, space in SPACES.items():
    gym.register(f"Own_{name}-v0", lambda space=space: Echo(space=space))


def settings_of(folder):
    return json.loads(Path(folder, "settings.json").read_text())["settings"]


@pytest.mark.parametrize("kind", [kind for kind in SPACES if kind != "text"])
def test_any_observations_train_and_resume(kind):
    assert main(["train", f"Own_{kind}-v0", *QUICK]) == 0
    assert main(["train", "--resume", f"runs/Own_{kind}-v0_1", "--steps", "64"]) == 0
    model = PoolDQN.load(f"runs/Own_{kind}-v0_1/Own_{kind}-v0.zip")
    assert model._n_updates and model.num_timesteps == 64
    assert any(parameter.ndim == 4 for parameter in model.policy.parameters()) == (kind in ("dict", "picture"))


@pytest.mark.parametrize("kind", ["dict", "grid_dict"])
def test_the_preset_follows_an_env_or_its_id(kind):
    env = gym.make(f"Own_{kind}-v0")
    assert preset("pool_dqn", env) == preset("pool_dqn", env.spec.id)
    assert PoolDQN("MultiInputPolicy", env, **preset("pool_dqn", env) | SMALL).learn(70)._n_updates


def test_text_is_refused_with_a_setting_that_works(capsys):
    assert main(["train", "Own_text-v0"]) == 2
    line = capsys.readouterr().err.partition("the setting ")[2].strip()
    assert main(["train", "Own_text-v0", *QUICK, line.replace(": ", "=", 1)]) == 0


def test_set_outranks_the_file_which_outranks_the_preset():
    Path("mine.yml").write_text("CartPole-v1:\n  gamma: 0.5\n  tau: 0.5\n  n_timesteps: !!float 3.2e1\n")
    typed = ["--set", "gamma=0.9", "policy_kwargs.activation_fn=torch.nn.Tanh", "--set", "learning_rate=1e-4"]
    assert main(["train", "CartPole-v1", "--conf-file", "mine.yml", *typed]) == 0
    found = settings_of("runs/CartPole-v1_1")
    assert (found["gamma"], found["tau"], found["learning_rate"], found["n_timesteps"]) == (0.9, 0.5, 1e-4, 32)
    assert found["policy_kwargs"] == {"net_arch": [128, 128], "activation_fn": "torch.nn.Tanh"}


def test_a_module_beside_the_user_is_imported_from_a_folder_only_with_trust(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_envs.py").write_text("import gymnasium, helpers\ngymnasium.register('Mine-v0', helpers.Echo)\n")
    assert main(["train", "my_envs:Mine-v0", *QUICK, "env_kwargs.length=2", "env_kwargs.n_actions=1"]) == 0
    assert settings_of("runs/Mine-v0_1")["env_kwargs"] == {"length": 2, "n_actions": 1}
    for command in (["train", "--resume", "runs/Mine-v0_1"], ["play", "runs/Mine-v0_1"]):
        capsys.readouterr()
        assert main(command) == 2 and "--trust" in capsys.readouterr().err
        assert main([*command, "--trust"]) == 0
    assert "[95%]: 0 [0, 0]" in capsys.readouterr().out


def test_a_folder_has_logs_that_outlast_a_resume_and_the_best_model(monkeypatch):
    by_step = {0: 1.0, 32: 2.0, 64: 5.0, 96: 3.0}
    monkeypatch.setattr(
        Evaluator, "__call__", lambda _, one, *args: [by_step.get(getattr(one, "num_timesteps", 0))] * 2
    )
    assert main(["train", "CartPole-v1", "--steps", "64", "--evaluations", "2"]) == 0
    run = Path("runs/CartPole-v1_1")
    assert main(["train", "--resume", str(run), "--steps", "96"]) == 0
    with (run / "progress.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["eval/mean_reward"]]
    assert {int(row["time/total_timesteps"]): float(row["eval/mean_reward"]) for row in rows} == by_step
    assert {
        event.step: event.value for event in EventAccumulator(str(run)).Reload().Scalars("eval/mean_reward")
    } == by_step
    assert PoolDQN.load(run / "best_model").num_timesteps == 64
    assert load_source(run).name == "CartPole-v1"


@pytest.mark.parametrize(("game", "video"), [("CartPole-v1", "game.gif"), ("Breakout", "films/game.mp4")])
def test_play_scores_a_model_and_films_a_game(game, video, cartpole_zip, capsys):
    model = str(cartpole_zip) if game == "CartPole-v1" else "starter:Carnival"
    assert main(["play", model, game, "--episodes", "2", "--video", video]) == 0
    assert "Score of 2 games" in capsys.readouterr().out
    with imageio.get_reader(video) as film:
        first, later = film.get_data(0), film.get_data(5)
    assert min(first.shape[:2]) >= 160 and not np.array_equal(first, later)


def test_report_groups_runs_by_their_settings():
    for typed in (
        "--seed 1",
        "--seed 1",
        "--seed 2 --steps 80",
        "--sources held",
        "--set env_kwargs.sutton_barto_reward=1",
    ):
        assert main(["train", "CartPole-v1", *QUICK, *typed.split()]) == 0
    assert main(["report", "runs"]) == 0
    assert [(curve.task, curve.method, curve.name) for curve in read_results(Path("runs")).curves] == [
        ("CartPole-v1", "pool_dqn", "seed-1"),
        ("CartPole-v1", "pool_dqn", "seed-2"),
        ("CartPole-v1", "pool_dqn, source_models=held", "seed-0"),
        ("CartPole-v1, sutton_barto_reward=1", "pool_dqn", "seed-0"),
    ]


def test_a_setting_without_a_value_is_refused_unless_none_means_something(capsys):
    assert main(["train", "CartPole-v1", "--steps", "10", "--set", "max_grad_norm=null", "buffer_size=null"]) == 2
    assert "`buffer_size:` has no value" in capsys.readouterr().err
    assert main(["train", "CartPole-v1", "--steps", "10", "--set", "max_grad_norm=null"]) == 0
