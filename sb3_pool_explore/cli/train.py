"""``sb3-pool train``."""

import shlex
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from sb3_pool_explore.algorithms.pooled import Pooled
from sb3_pool_explore.cli.options import SAVED_TASK, new_spec, resumed_spec, spec_from_model
from sb3_pool_explore.cli.progress import ProgressBar
from sb3_pool_explore.runs.run import Run
from sb3_pool_explore.runs.spec import env_settings_of
from sb3_pool_explore.runs.stored import SavedModel, needing_trust
from sb3_pool_explore.study.pictures import panels
from sb3_pool_explore.study.statistics import Estimate, mean_interval
from sb3_pool_explore.study.tables import as_text
from sb3_pool_explore.system.files import new_folder

_CONTROLS = {"uniform random": "uniform", "held random": "held"}


def train(options: Namespace) -> None:
    run, folder = _open(options)
    setattr(run.model, SAVED_TASK, {"env_id": run.spec.env_id, "settings": env_settings_of(run.spec.settings)})
    try:
        with closing(ProgressBar(run.recorder)) as bar:
            run.execute(folder, [bar])
    except (KeyboardInterrupt, SystemExit):
        _draw(run, {}, folder)
        trust = " --trust" if needing_trust(run.spec.settings) else ""
        print(f"Stopped after {run.model.num_timesteps:,} steps. To go on:")
        print(f"  sb3-pool train {shlex.quote(run.spec.env_id)} --resume {shlex.quote(str(folder))}{trust}")
        raise
    print(f"Saved {run.model_file(folder)} after {run.model.num_timesteps:,} steps.")
    if isinstance(run.model, Pooled):
        print(f"\n{run.model.pool_summary()}\n")
    scores = {"the learner": mean_interval(run.recorder.evaluations[-1]["scores"])}
    with closing(run.evaluator.env):
        scores |= {label: mean_interval(run.evaluator(player)) for label, player in _CONTROLS.items()}
    heading = f"score of {run.spec.eval_episodes} games [95%]"
    print(as_text([{"player": label, heading: score} for label, score in scores.items()]))
    print(f"\nDrew {_draw(run, scores, folder)}")


def _open(options: Namespace) -> tuple[Run, Path]:
    if options.resume is None:
        run = Run(new_spec(options))
    elif options.resume.is_dir():
        return Run(resumed_spec(options)), options.resume
    else:
        saved = SavedModel.read(options.resume)
        run = Run(spec_from_model(options, saved))
        saved.restore(run.model)
    return run, new_folder(options.out, run.spec.model_name)


def _draw(run: Run, scores: dict[str, Estimate], folder: Path) -> Path:
    figure, (axis,) = panels([run.spec.model_name], "steps", "score of a whole game")
    points = [point for point in run.recorder.trace if point["score"] is not None]
    steps, training_scores = ([point[key] for point in points] for key in ("step", "score"))
    axis.plot(steps, training_scores, marker=".", label="the learner, while training")
    if final := scores.get("the learner"):
        spread = final.high - final.value
        axis.errorbar(
            run.model.num_timesteps, final.value, spread, fmt="o", color="C1", label="the learner, at the end"
        )
        for label, style in zip(_CONTROLS, ("--", ":"), strict=True):
            axis.axhline(scores[label].value, color="0.5", linestyle=style, label=label)
    axis.legend(frameon=False)
    figure.savefig(folder / "curve.png", dpi=100)
    return folder / "curve.png"
