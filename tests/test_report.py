import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, Echo, always
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from sb3_pool_explore import PoolDQN, make_atari_vec_env
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.study import analysis
from sb3_pool_explore.study.report import write_report
from sb3_pool_explore.study.results import Curve, Results, read_results
from sb3_pool_explore.study.statistics import (
    difference,
    first_reaching,
    interquartile_mean,
    mean_interval,
    median_interval,
)

STEPS = np.array([0, 100, 200])


def made_up(gain, seeds, generator, head_start=0):
    curves = [
        Curve("task", method, str(seed), STEPS, STEPS / 100 + lift + generator.normal(size=3))
        for method, lift in (("alone", 0), ("pool", head_start + gain * STEPS / 100))
        for seed in range(seeds)
    ]
    return Results("made up", "alone", curves)


@pytest.mark.parametrize(
    ("gain", "seeds", "words"),
    [
        (9, 6, "“pool” learned faster"),
        (-9, 6, "more slowly"),
        (0, 6, "cannot tell"),
        (9, 3, "cannot tell"),
        (9, 1, "cannot tell"),
    ],
)
def test_the_answer_says_no_more_than_the_data(gain, seeds, words):
    results = made_up(gain, seeds, np.random.default_rng(0))
    assert words in analysis.answer(results, analysis.comparisons(results))


@pytest.mark.parametrize(
    ("gain", "words"),
    [
        (0, "showed no difference in pace and scored higher"),
        (9, "improved faster"),
        (-20, "improved less and scored lower"),
    ],
)
def test_a_head_start_is_not_called_faster_learning(gain, words):
    results = made_up(gain, 8, np.random.default_rng(0), head_start=9)
    answer = analysis.answer(results, analysis.comparisons(results))
    assert answer.startswith("“pool” started higher than “alone”, ") and words in answer


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize(("tasks", "seeds"), [(1, 3), (1, 5), (1, 10), (3, 3), (3, 5)])
def test_intervals_hold_about_95_times_in_100(tasks, seeds, skewed):
    generator = np.random.default_rng(0)

    def draw(count):
        noise = generator.gamma(3, size=(tasks, count)) / 2 if skewed else generator.normal(size=(tasks, count))
        return list(noise + np.arange(tasks)[:, None])

    truth = stats.trim_mean(np.ravel(draw(200_000)), 0.25)
    levels = [interquartile_mean(draw(seeds)) for _ in range(400)]
    gains = [difference(draw(seeds), draw(seeds)) for _ in range(400)]
    assert 0.91 <= np.mean([low <= truth <= high for _, low, high in levels]) <= 0.99
    assert 0.92 <= np.mean([low <= 0 <= high for _, low, high in gains]) <= 0.995


@pytest.mark.parametrize("seeds", [6, 9, 20])
def test_the_medians_interval_holds_for_any_distribution(seeds):
    found = map(median_interval, np.random.default_rng(0).lognormal(0, 3, (1000, seeds)))
    assert 0.94 <= np.mean([low <= 1 <= high for _, low, high in found]) <= 0.99


def test_equal_methods_are_rarely_called_different():
    generator = np.random.default_rng(0)
    assert sum(analysis.comparisons(made_up(0, 5, generator))[0].overall.sign != 0 for _ in range(100)) <= 9


def test_statistics_on_values_worked_by_hand():
    assert interquartile_mean([np.array([0.0, 1, 2, 3]), np.array([4.0, 5, 6, 1000])]).value == 3.5
    assert interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)  # tasks differ, but not by chance
    assert median_interval(np.array([6, 1, 2, 3, 4, np.inf])) == (3.5, 1, np.inf)
    assert np.isnan(median_interval(np.arange(5)).low) and np.isnan(mean_interval([1]).low)
    assert mean_interval([1, 2, 3]) == pytest.approx((2, -0.484, 4.484), abs=1e-3)
    assert [first_reaching(STEPS, np.array([0, 10, 0]), target) for target in (-1, 4, 11)] == [0, 40, np.inf]


def test_ordinary_logs_make_a_report_in_which_names_stay_text():
    for method in ("dqn", "=1+1 <img src=x> $x^$"):
        for seed in (1, 2):
            run = Path("logs", method, f"CartPole-v1_{seed}")
            run.mkdir(parents=True)
            np.savez(run / "evaluations.npz", timesteps=STEPS, results=np.outer(STEPS, [seed, 3 * seed]))
    write_report(Path("logs"))
    page = Path("logs/report.html").read_text(encoding="utf-8")
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png') == 1
    assert {file.suffix for file in Path("logs").glob("steps.*")} == {".png", ".svg", ".pdf"}
    assert "<img src=x>" not in Path("logs/steps.svg").read_text(encoding="utf-8")
    with open("logs/tasks.csv") as file:
        assert {row["method"]: float(row["final score"]) for row in csv.DictReader(file)} == {
            "dqn": 600,
            "'=1+1 <img src=x> $x^$": 600,
        }


def test_monitor_logs_count_only_without_a_pool():
    for name, sources in (("alone", []), ("pool", [always(2)])):
        env = make_vec_env(Echo, monitor_dir=f"logs/{name}/1")
        PoolDQN("MlpPolicy", env, source_models=sources, **SMALL).learn(100).save(f"logs/{name}/1/model")
    results = read_results(Path("logs"))
    assert results.methods == ["alone"] and results.curves[0].steps[-1] == 100
    assert "sources' play" in " ".join(results.notes)


@pytest.mark.parametrize("kind", ["Monitor", "VecMonitor", "subprocess", "native"])
def test_a_pools_log_is_known_without_its_model_until_another_run_replaces_it(kind):
    def train(sources):
        Path("logs/method/1").mkdir(parents=True, exist_ok=True)
        if kind == "native":
            env = make_atari_vec_env("Breakout", monitor_dir="logs/method/1", screen_size=36)
        elif kind == "VecMonitor":
            env = VecMonitor(DummyVecEnv([Echo]), "logs/method/1")
        elif kind == "subprocess":
            env = SubprocVecEnv([lambda: Monitor(Echo(), "logs/method/1/0")], "fork")
        else:
            env = make_vec_env(Echo, monitor_dir="logs/method/1")
        PoolDQN("MlpPolicy", env, source_models=sources, buffer_size=10, learning_starts=10**6, seed=0).learn(400)
        env.close()

    train("uniform")
    with pytest.raises(InputError, match="sources' play"):
        read_results(Path("logs"))
    train([])
    assert read_results(Path("logs")).methods == ["method"]


@pytest.mark.parametrize(
    ("header", "config", "steps"),
    [
        ({"env_id": "CartPole-v1"}, None, 800),
        ({"env_id": "PongNoFrameskip-v4"}, None, 200),
        ({"env_id": "ALE/Pong-v5"}, None, 200),
        ({"env_id": "ALE/Pong-v5"}, "frame_stack: 4", 800),
        ({"env_id": "ALE/Pong-v5"}, "env_wrapper: [{wrappers.AtariWrapper: {frame_skip: 2}}]", 400),
        ({"env_id": "ALE/Pong-v5", "frame_skip": 8}, None, 100),
    ],
)
def test_a_logs_frames_become_steps(header, config, steps):
    settings = Path("logs/dqn/1/Pong-v5")
    settings.mkdir(parents=True)
    Path("logs/dqn/1/0.monitor.csv").write_text(f"#{json.dumps(header | {'t_start': 0})}\nr,l,t\n1,800,1\n")
    if config:
        (settings / "config.yml").write_text(config)
    assert read_results(Path("logs")).curves[0].steps.tolist() == [steps]
