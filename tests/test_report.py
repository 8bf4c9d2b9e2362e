import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, Echo, always
from stable_baselines3.common.env_util import make_vec_env

from sb3_pool_explore import PoolDQN
from sb3_pool_explore.study import analysis
from sb3_pool_explore.study.report import write_report
from sb3_pool_explore.study.results import Curve, Results, read_results
from sb3_pool_explore.study.statistics import estimate, first_reaching, mean_interval

STEPS = np.array([0, 100, 200])


def made_up(gain, seeds, generator):
    curves = [
        Curve("task", method, str(seed), STEPS, STEPS / 100 + lift + generator.normal(size=3))
        for method, lift in (("alone", 0), ("pool", gain))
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


def test_equal_methods_are_rarely_called_different():
    generator = np.random.default_rng(0)
    assert sum(analysis.comparisons(made_up(0, 5, generator))[0].is_clear for _ in range(100)) <= 9


def test_statistics_on_values_worked_by_hand():
    assert estimate([np.array([0.0, 1, 2, 3]), np.array([4.0, 5, 6, 1000])]).value == 3.5
    assert estimate([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)  # seeds are resampled within a task, never across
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
