"""Runs the examples, and the Python samples of the README and the manual, at a small size."""

import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_pool_explore.cli.arguments import make_parser
from sb3_pool_explore.sources.finding import STARTER_FOLDER

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def short_runs(monkeypatch):
    """Cuts every `learn` short, and lists the models that trained."""
    learn, trained = OffPolicyAlgorithm.learn, []

    def short(model, total_timesteps, **kwargs):
        trained.append(model)
        model.learning_starts = 32
        return learn(model, min(total_timesteps, 64), **kwargs)

    monkeypatch.setattr(OffPolicyAlgorithm, "learn", short)
    return trained


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.stem)
def test_example_trains(script, short_runs, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name, "128"])
    runpy.run_path(str(script), run_name="__main__")
    assert short_runs[-1]._n_updates > 0


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, "python")], ids=lambda page: page.stem)
def test_python_samples_run(page, short_runs):
    Path("old_models").mkdir()
    for name, game in {"AirRaidNoFrameskip-v4": "AirRaid", "old_models/shooter": "Carnival"}.items():
        shutil.copy(STARTER_FOLDER / f"{game}.zip", f"{name}.zip")
    exec("\n".join(samples(page, "python")), {})
    assert all(model.num_timesteps for model in short_runs)


def test_tables_show_the_stored_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    refreshed = import_module("tables").refreshed
    texts = [page.read_text(encoding="utf-8") for page in PAGES]
    assert any("<!-- table: " in text for text in texts)
    for text in texts:
        assert text == refreshed(text), "Run python benchmarks/tables.py"


def test_commands_in_the_manual_parse():
    lines = [line for page in PAGES for block in samples(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line.partition("sb3-pool ")[2], comments=True) for line in lines if "sb3-pool " in line]
    assert {make_parser().parse_args(command).command for command in commands} == {
        "train",
        "play",
        "audition",
        "study",
        "report",
        "zoo",
    }
