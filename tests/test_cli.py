import csv
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_pool_explore import PoolDQN
from sb3_pool_explore.cli import main, train


def test_help_does_not_import_torch():
    script = "import sys; sys.modules['torch'] = None; from sb3_pool_explore.cli import main; main(['--help'])"
    assert "audition" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_train_ends_with_table_scores_picture_and_model(capsys, monkeypatch):
    monkeypatch.setattr(train, "FINAL_GAMES", 2)
    assert main(["train", "breakout", "--steps", "2e2", "--n-envs", "2", "--sources", "starter:Carnival"]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("Carnival", "the learner", "uniform random"))
    run = Path("runs/BreakoutNoFrameskip-v4_1")
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert PoolDQN.load(run / "BreakoutNoFrameskip-v4.zip").num_timesteps == 200


def test_the_default_run_ends_on_time_and_resumes_into_a_new_folder(monkeypatch):
    monkeypatch.setattr(train, "DEFAULT_SECONDS", 0.2)
    assert main(["train", "CartPole-v1"]) == 0
    first = "runs/CartPole-v1_1/CartPole-v1.zip"
    assert main(["train", "CartPole-v1", "--resume", first, "--steps", "16"]) == 0
    assert 0 < PoolDQN.load(first).num_timesteps == PoolDQN.load(first.replace("_1", "_2")).num_timesteps - 16 < 50_000


def test_ctrl_c_saves():
    command = [sys.executable, "-m", "sb3_pool_explore", "train", "CartPole-v1", "--steps", "3e4"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        shown = b""
        while b"steps" not in shown and process.poll() is None:
            shown += process.stderr.read(1)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert 0 < PoolDQN.load("runs/CartPole-v1_1/CartPole-v1.zip").num_timesteps < 30_000


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train DemonAtack", "Did you mean 'DemonAttack'"),
        ("train Pendulum-v1", "Discrete"),
        ("train CartPole-v1 --sources nowhere.zip", "nowhere.zip"),
        ("train Breakout --distance manhattan --n-envs 1", "only on Pong"),
        ("train CartPole-v1 --preset tesis", "Did you mean 'thesis'"),
        ("audition Pnog starter", "Did you mean 'Pong'"),
        ("audition Pendulum-v1 held", "Discrete"),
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
