"""A pool against what its user would do instead, on small tasks and on other modes of Atari games.

    python benchmarks/pools.py [SITUATION ...] [--methods pool ...] [--seeds 20] [--group held-out]

A name may be cut short. Scores are of the model's own greedy play, and steps include the sources'. Finished runs are
kept, so delete results/pools/*_pool*.json after a change to the strategy. Then it prints the table of all runs.
"""

import argparse
import re
from statistics import fmean

import numpy as np
import torch as th
from figures import markdown, mean_over_training, read_figures, with_interval, write_figures
from transfer.situations import GROUPS, OLD_MODELS, RECIPES, SITUATIONS

from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.runs.evaluation import Evaluator
from sb3_pool_explore.runs.recorder import Recorder
from sb3_pool_explore.runs.spec import RunSpec, resolved
from sb3_pool_explore.study.statistics import first_reaching, mean_interval, median_interval

SHORT = {"exploration_steps": 1000}
ABLATIONS = {
    "no race": {"race": False},
    "no relays": {"relays": False},
    "no lending": {"lend": False},
    "no lessons": {"imitation": 0},
    "no held": {"extra_sources": []},
}


def methods(situation):
    """Each method's settings. The controls come with two lengths of exploration."""
    controls = {"scratch": {}} | ({"fine-tune": {"init_from": situation.old_file}} if situation.old_model else {})
    controls |= {f"{name}, short": settings | SHORT for name, settings in controls.items()}
    return {"pool": {"source_models": situation.pool}, "held": {"source_models": "held"}} | controls


def ablations(situation):
    return {
        f"pool, {name}": {"source_models": situation.pool, "strategy_kwargs": changes}
        for name, changes in ABLATIONS.items()
    }


def train(env_id, settings, seed, evaluations, games):
    settings = resolved("pool_dqn", env_id, None, settings, {"device": "cpu"})
    sizes = {"seed": seed, "evaluations": evaluations, "eval_episodes": games}
    spec = RunSpec(env_id=env_id, algo="pool_dqn", settings=settings, **sizes)
    recorder = Recorder(spec, Evaluator(env_id, settings, seed, games), lambda: False, lambda _: None)
    model = spec.make_model(make_env(env_id, settings, seed)).learn(settings["n_timesteps"], recorder, None)
    recorder.evaluate()
    return model, [round(fmean(one["scores"]), 2) for one in recorder.evaluations]


def make_old_model(name):
    if name and not (OLD_MODELS / f"{name}.zip").exists():
        model, scores = train(*RECIPES[name], seed=1000, evaluations=4, games=8)
        print(name, scores)
        model.policy.optimizer.state.clear()
        model.save(OLD_MODELS / name)


def result_name(name, method):
    """Situations on one unchanged env share the controls that use no old model."""
    is_shared = method.startswith(("scratch", "held")) and not SITUATIONS[name].settings
    return "pools/" + "_".join(
        re.sub(r"\W+", "-", words) for words in (name.split(",")[0] if is_shared else name, method)
    )


def measure(name, method, changes, seeds):
    situation, rows = SITUATIONS[name], read_figures(result_name(name, method))
    for seed in range(len(rows), seeds):
        settings = situation.settings | changes | {"n_timesteps": situation.steps}
        _, scores = train(situation.env_id, settings, seed, situation.evaluations, situation.games)
        rows.append({"seed": seed, "scores": scores})
        write_figures(result_name(name, method), rows, on_gpu=False)


def cells(situation, rows):
    curves = np.array([row["scores"] for row in rows])
    finals = np.median(curves[:, -(situation.evaluations // 4) :], axis=1)
    steps = np.linspace(0, situation.steps, curves.shape[1])
    reached = np.array([first_reaching(steps, curve, situation.mark) for curve in curves])
    return [
        mean_over_training(rows),
        with_interval(mean_interval(finals)),
        "{:,.0f} [{:,.0f}, {:,.0f}]".format(*np.round(median_interval(reached), -2))
        .replace("inf", "never")
        .replace(" [nan, nan]", ""),
        f"{(finals >= situation.mark).sum()} of {len(rows)}",
    ]


def table(names):
    rows = [
        [name, method, *cells(SITUATIONS[name], runs)]
        for name in names
        for method in methods(SITUATIONS[name])
        if (runs := read_figures(result_name(name, method)))
    ]
    return markdown(["Situation", "Method", "Mean over training", "Final", "Median steps to the mark", "Solved"], rows)


def ablation_table(names):
    """The mean score over training."""

    def cell(name, method):
        runs = read_figures(result_name(name, method))
        return mean_over_training(runs) if runs else ""

    rows = [[name, *(cell(name, one) for one in ("pool", *ablations(SITUATIONS[name])))] for name in names]
    return markdown(["Situation", "Pool", *map(str.capitalize, ABLATIONS)], [row for row in rows if any(row[2:])])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("situations", nargs="*", metavar="SITUATION", default=[""])
    parser.add_argument("--methods", nargs="*", help="none, for the table alone")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--group", choices=GROUPS, default="tuned-on")
    arguments = parser.parse_args()
    th.set_num_threads(1)
    names = [name for name in GROUPS[arguments.group] if name.startswith(tuple(arguments.situations))]
    for name in names:
        make_old_model(SITUATIONS[name].old_model)
        for method, changes in (methods(SITUATIONS[name]) | ablations(SITUATIONS[name])).items():
            if arguments.methods is None or method in arguments.methods:
                measure(name, method, changes, arguments.seeds)
    print(table(names), ablation_table(names), sep="\n\n")


if __name__ == "__main__":
    main()
