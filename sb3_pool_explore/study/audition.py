"""Is a pool worth anything? Each source plays each game, beside random actions."""

from pathlib import Path

import numpy as np

from sb3_pool_explore.envs.games import env_spec
from sb3_pool_explore.runs.evaluation import Evaluator
from sb3_pool_explore.runs.spec import resolved
from sb3_pool_explore.sources import load_pool
from sb3_pool_explore.study.analysis import Row
from sb3_pool_explore.study.pictures import heat_map
from sb3_pool_explore.study.statistics import Estimate, mean_interval
from sb3_pool_explore.study.tables import cell_text, write_csv

CONTROLS = ("uniform", "held")


def audition(games: list[str], source_models: list[str], episodes: int, seed: int) -> list[Row]:
    """A row per game and source, best first within each game. Scores are of whole games."""
    for game in games:
        env_spec(game)
    evaluators = {game: Evaluator(game, resolved("pool_dqn", game, None), seed, episodes) for game in games}
    pools = {game: load_pool(source_models, evaluator.env, CONTROLS) for game, evaluator in evaluators.items()}
    rows = []
    for game, evaluator in evaluators.items():
        scores = {source.name: mean_interval(evaluator(source)) for source in pools[game]}
        for name, score in sorted(scores.items(), key=lambda item: -item[1].value):
            beats = "" if name in CONTROLS else "yes" if beats_random(score, scores) else "not clearly"
            rows.append({"game": game, "source": name, "score": score, "beats random": beats})
        evaluator.env.close()
    return rows


def beats_random(score: Estimate, scores: dict[str, Estimate]) -> bool:
    """Whether its interval lies above those of the controls in ``scores``."""
    return all(score.low > scores[name].high for name in CONTROLS)


def write_audition(rows: list[Row], folder: Path) -> None:
    """``audition.csv``, and ``audition.png``: a heat map with a row per source and a column per game."""
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(folder / "audition.csv", rows)
    sources, games = (list(dict.fromkeys(row[key] for row in rows)) for key in ("source", "game"))
    found = {(row["source"], row["game"]): row["score"].value for row in rows}
    scores = np.array([[found.get((source, game), np.nan) for game in games] for source in sources])
    low, high = np.nanmin(scores, axis=0), np.nanmax(scores, axis=0)
    labels = [[cell_text(found.get((source, game))) for game in games] for source in sources]
    heat_map((scores - low) / np.maximum(high - low, 1e-9), labels, sources, games).savefig(
        folder / "audition.png", dpi=100
    )
