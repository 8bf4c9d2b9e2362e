"""``sb3-pool train``."""

import shlex
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from sb3_pool_explore.algorithms.pooled import Pooled
from sb3_pool_explore.cli.options import SAVED_TASK, WITHOUT_POOL, new_spec, resumed_spec, spec_from_model
from sb3_pool_explore.cli.progress import ProgressBar
from sb3_pool_explore.runs.run import Run
from sb3_pool_explore.runs.spec import env_settings_of
from sb3_pool_explore.runs.stored import SavedModel, needing_trust
from sb3_pool_explore.study.pictures import panels
from sb3_pool_explore.study.statistics import Estimate, mean_interval
from sb3_pool_explore.study.tables import as_text
from sb3_pool_explore.system.files import new_folder

_RANDOM_PLAYERS = {"uniform random": "uniform", "held random": "held"}
_LEARNER, _CONTROL = "the learner", "the same without the pool"

_Curve = list[tuple[int, float]]  # steps and scores


def train(options: Namespace) -> None:
    run, folder = _open(options)
    spec, evaluator = run.spec, run.evaluator
    curves, scores = dict[str, _Curve](), dict[str, Estimate]()

    def finish(player: str, run: Run, own_folder: Path) -> None:
        setattr(run.model, SAVED_TASK, {"env_id": spec.env_id, "settings": env_settings_of(spec.settings)})
        try:
            with closing(ProgressBar(run.recorder)) as bar:
                run.execute(own_folder, [bar])
        except (KeyboardInterrupt, SystemExit):
            _draw(spec.model_name, curves | {player: _curve(run)}, scores, folder)
            trust = " --trust" if needing_trust(spec.settings) else ""
            print(f"Stopped after {run.model.num_timesteps:,} steps. To go on:")
            print(f"  sb3-pool train {shlex.quote(spec.env_id)} --resume {shlex.quote(str(folder))}{trust}")
            raise
        print(f"Saved {run.model_file(own_folder)} after {run.model.num_timesteps:,} steps.")
        scores[player] = mean_interval(run.recorder.evaluations[-1]["scores"])
        curves[player] = [*_curve(run), (run.model.num_timesteps, scores[player].value)]

    finish(_LEARNER, run, folder)
    if isinstance(run.model, Pooled):
        print(f"\n{run.model.pool_summary()}\n")
    del run  # and its replay
    if (folder / WITHOUT_POOL).is_dir():
        print("The same run without the pool:", flush=True)
        control = spec.model_copy(update={"settings": spec.settings | {"source_models": []}})
        finish(_CONTROL, Run(control), folder / WITHOUT_POOL)
    with closing(evaluator.env):
        scores |= {label: mean_interval(evaluator(player)) for label, player in _RANDOM_PLAYERS.items()}
    heading = f"score of {spec.eval_episodes} games [95%]"
    print(as_text([{"player": label, heading: score} for label, score in scores.items()]))
    print(f"\nDrew {_draw(spec.model_name, curves, scores, folder)}")


def _open(options: Namespace) -> tuple[Run, Path]:
    if options.resume is None:
        run = Run(new_spec(options))
    elif options.resume.is_dir():
        return Run(resumed_spec(options)), options.resume
    else:
        saved = SavedModel.read(options.resume)
        run = Run(spec_from_model(options, saved))
        saved.restore(run.model)
    folder = new_folder(options.out, run.spec.model_name)
    if options.compare:
        (folder / WITHOUT_POOL).mkdir()
    return run, folder


def _curve(run: Run) -> _Curve:
    return [(point["step"], point["score"]) for point in run.recorder.trace if point["score"] is not None]


def _draw(title: str, curves: dict[str, _Curve], scores: dict[str, Estimate], folder: Path) -> Path:
    figure, (axis,) = panels([title], "steps", "score of a whole game")
    for player, points in curves.items():
        (line,) = axis.plot([step for step, _ in points], [score for _, score in points], marker=".", label=player)
        if final := scores.get(player):
            axis.errorbar(*points[-1], final.high - final.value, fmt="o", color=line.get_color())
    for player, style in zip(_RANDOM_PLAYERS, ("--", ":"), strict=True):
        if player in scores:
            axis.axhline(scores[player].value, color="0.5", linestyle=style, label=player)
    axis.legend(frameon=False)
    figure.savefig(folder / "curve.png", dpi=100)
    return folder / "curve.png"
