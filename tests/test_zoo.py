import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from sb3_pool_explore import PoolDQN, load_source, preset, zoo
from sb3_pool_explore.algorithms import ALGORITHMS
from sb3_pool_explore.cli import main
from sb3_pool_explore.envs.building import make_native_env

ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
SMALL_ATARI = ["n_envs:2", "learning_starts:40", "buffer_size:1e3", "batch_size:4"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:runpy")


@pytest.fixture(autouse=True)
def keep_argv(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["zoo"])


def train(algo, env, *arguments):
    assert (
        main(["zoo", "train", "--algo", algo, "--env", env, "--seed", "4000000000", "--eval-episodes", "1", *arguments])
        == 0
    )


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_default_settings_train_evaluate_and_enjoy(algo, capsys):
    train(algo, "CartPole-v1", "-n", "600", "--eval-freq", "300", "-tb", "board")
    assert np.load(f"logs/{algo}/CartPole-v1_1/evaluations.npz")["timesteps"].tolist() == [300, 600]
    assert list(Path("board").rglob("events.*"))
    assert main(["zoo", "enjoy", "--algo", algo, "--env", "CartPole-v1", "-f", "logs", "--no-render", "-n", "501"]) == 0
    assert "Episode Reward" in capsys.readouterr().out


def test_typed_yaml_and_resuming(cartpole_zip):
    lines = ["CartPole-v1:", "  policy: MlpPolicy", "  n_timesteps: 4e2", "  buffer_size: 3e3", "  learning_rate: 1e-3"]
    lines += [
        "  exploration_fraction: 2",
        "  exploration_final_eps: 0",
        "  strategy: thesis",
        f"  source_models: {cartpole_zip}",
    ]
    Path("mine.yml").write_text("\n".join(lines), newline="\r\n")
    train("pool_dqn", "CartPole-v1", "-conf", "mine.yml", "--save-replay-buffer")
    first = "logs/pool_dqn/CartPole-v1_1/CartPole-v1.zip"
    train("pool_dqn", "CartPole-v1", "-conf", "mine.yml", "--save-replay-buffer", "-i", first, "-n", "200")
    before, after = PoolDQN.load(first), PoolDQN.load(first.replace("_1", "_2"))
    after.load_replay_buffer("logs/pool_dqn/CartPole-v1_2/replay_buffer")
    assert after.num_timesteps == 600 == after.replay_buffer.size()
    assert (before.exploration_rate, after.exploration_rate) == pytest.approx((0.05, 0.025))
    assert after.pool_summary()[0].steps > before.pool_summary()[0].steps > 200


@pytest.mark.parametrize(
    ("algo", "config"),
    [
        ("pool_dqn", "atari"),
        ("pool_dqn", "large_batch"),
        ("pool_dqn", "thesis"),
        ("pool_dqn", "pong_paper"),
        ("pool_qrdqn", "pool_qrdqn"),
    ],
)
def test_atari_settings_run_on_the_native_env(algo, config):
    train(
        algo,
        "PongNoFrameskip-v4",
        "-conf",
        config,
        "-n",
        "80",
        "--eval-freq",
        "-1",
        "-params",
        *SMALL_ATARI,
        "source_models:'held'",
    )
    run = Path(f"logs/{algo}/PongNoFrameskip-v4_1")
    assert [log.name for log in run.glob("*monitor.csv")] == ["0.monitor.csv"]  # SB3's pipeline has one per env
    assert load_source(run).meanings[-1] == ("LEFT" if config == "pong_paper" else "LEFTFIRE")
    assert (
        main(["zoo", "enjoy", "--algo", algo, "--env", "PongNoFrameskip-v4", "-f", "logs", "--no-render", "-n", "5"])
        == 0
    )


def test_record_video():
    train("pool_dqn", "PongNoFrameskip-v4", "-n", "20", "--eval-freq", "-1", "-params", *SMALL_ATARI)
    main(
        [
            "zoo",
            "record-video",
            "--algo",
            "pool_dqn",
            "--env",
            "PongNoFrameskip-v4",
            "-f",
            "logs",
            "--no-render",
            "-n",
            "5",
        ]
    )
    assert next(Path("logs").rglob("*.mp4")).stat().st_size > 1000


@pytest.mark.parametrize(
    "change",
    [
        {"env_wrapper": [ATARI_WRAPPER, "gymnasium.wrappers.RecordEpisodeStatistics"]},
        {"env_wrapper": [{ATARI_WRAPPER: {"action_repeat_probability": 0.25}}]},
        {"env_wrapper": None},
        {"env_kwargs": {"mode": 1}},
        {"env_kwargs": {"render_mode": "rgb_array"}},
        {"env_kwargs": {"frameskip": 2}},
        {"vec_env_wrapper": "stable_baselines3.common.vec_env.VecCheckNan"},
        {"normalize": True},
    ],
)
def test_the_native_env_steps_aside_rather_than_drop_a_setting(change):
    assert make_native_env("PongNoFrameskip-v4", {"env_wrapper": [ATARI_WRAPPER]} | change, 1, 0) is None


def test_the_native_env_honours_what_it_takes():
    settings = {
        "env_wrapper": [{ATARI_WRAPPER: {"screen_size": 64}}],
        "env_kwargs": {"full_action_space": True},
        "frame_stack": 2,
    }
    env = make_native_env("PongNoFrameskip-v4", settings, 1, 0)
    assert (env.observation_space.shape, env.action_space.n) == ((2, 64, 64), 18)


def test_optimize():
    train(
        "pool_dqn",
        "CartPole-v1",
        "-optimize",
        "--n-trials",
        "2",
        "-n",
        "200",
        "--no-optim-plots",
        "-params",
        "source_models:'held'",
    )
    assert next(Path("logs").rglob("report*.csv")).read_text().count("COMPLETE") == 2


PYTHON_CONFIG = """
import gymnasium, torch
wrappers = [{gymnasium.wrappers.ClipReward: {"max_reward": 0.5}}]
kwargs = {"activation_fn": torch.nn.ELU}
hyperparams = {"CartPole-v1": dict(policy="MlpPolicy", n_timesteps=20, env_wrapper=wrappers, policy_kwargs=kwargs)}
"""


@pytest.mark.parametrize("name", ["my_config", "my_config.py"])
def test_a_python_config_trains_and_keeps_its_network_in_a_search(name, monkeypatch):
    Path("my_config.py").write_text(PYTHON_CONFIG)
    monkeypatch.syspath_prepend(Path.cwd())
    networks, learn = [], PoolDQN.learn
    monkeypatch.setattr(
        PoolDQN, "learn", lambda one, *args, **kwargs: networks.append(one.q_net) or learn(one, *args, **kwargs)
    )
    train("pool_dqn", "CartPole-v1", "--conf-file", name)
    train("pool_dqn", "CartPole-v1", "--conf-file", name, "-optimize", "--n-trials", "1", "--no-optim-plots")
    assert [network.activation_fn.__name__ for network in networks] == ["ELU", "ELU"]


def test_register_serves_a_users_script_and_leaves_other_algorithms_alone():
    from rl_zoo3.train import train as zoo_train

    zoo.register()
    zoo.register()
    for algo in ("double_dqn", "dqn"):
        sys.argv = ["train", "--algo", algo, "--env", "CartPole-v1", "-n", "10"]
        zoo_train()
        config = yaml.unsafe_load(Path(f"logs/{algo}/CartPole-v1_1/CartPole-v1/config.yml").read_text())
        assert ("steps_per_update" in config) == (algo == "double_dqn")


def test_large_batch_is_the_atari_preset_four_times_as_wide():
    wide = {"batch_size": 256, "steps_per_update": 64, "learning_starts": 8000, "exploration_steps": 60_000}
    wide |= {"cooling_steps": 200_000, "target_update_interval": 256}
    assert preset("large_batch") == preset("atari") | wide


def test_the_quantile_atari_preset_differs_only_in_its_head():
    plain, quantile = preset("atari"), preset("pool_qrdqn")
    del plain["dueling"], plain["policy_kwargs"]["n_bins"], quantile["policy_kwargs"]["n_quantiles"]
    assert plain == quantile
