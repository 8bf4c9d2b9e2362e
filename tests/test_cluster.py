import math
import os
import shutil
import signal
import socket
import time
import uuid
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pytest
from helpers import ROOT

from sb3_pool_explore.cli import main
from sb3_pool_explore.runs import resuming
from sb3_pool_explore.study.cluster import _run_tasks, without_api_server
from sb3_pool_explore.study.specification import read_study

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: use the loopback address alone
ray = pytest.importorskip("ray")

STUDY = """\
seeds: 4
evaluations: 1
eval_episodes: 1
settings:
  n_timesteps: 600
  env_wrapper: {{test_cluster.KilledOnce: {{folder: {folder}, driver: {driver}}}}}
tasks: [CartPole-v1]
methods:
  pool: {{source_models: agent.zip}}
"""


class KilledOnce(gym.Wrapper):
    """Notes its node and takes the driver's source away.

    Checkpoints are frequent. The first worker to get far enough is killed.
    """

    def __init__(self, env, folder, driver):
        super().__init__(env)
        self.folder, self.steps = Path(folder), 0
        if os.getpid() != driver:
            resuming.ResumeCallback.__init__.__defaults__, resuming._TIME_SHARE = (0, None, None), math.inf

    def step(self, action):
        self.steps += self.np_random_seed < 10**6  # not in evaluation
        if self.steps == 550:
            time.sleep(1)  # for the checkpoints to reach the driver
            (self.folder / f"began-{uuid.uuid4()}").touch()
            (self.folder / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            (self.folder / "agent.zip").unlink(missing_ok=True)
            if not (self.folder / "killed").exists():
                (self.folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return self.env.step(action)


def test_two_nodes_finish_a_study_though_a_worker_is_killed(cartpole_zip, tmp_path, monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    shutil.copy(cartpole_zip, "agent.zip")
    Path("study.yml").write_text(STUDY.format(folder=tmp_path, driver=os.getpid()))
    node = {"num_cpus": 1, "object_store_memory": 10**8}
    with without_api_server():
        cluster = Cluster(initialize_head=True, head_node_args=node)
    try:
        cluster.add_node(**node)
        assert main(["study", "study.yml", "--out", "out", "--ray", cluster.address]) == 0
    finally:
        cluster.shutdown()
    assert len(list(Path().glob("began-*"))) == 4  # the killed run went on from its checkpoint, short of step 550
    assert not [path for path in Path("out").rglob("*") if path.is_file() and "checkpoint" in path.parts]
    assert Path("killed").exists() and len(list(Path().glob("node-*"))) == 2
    assert len(list(Path("out").rglob("model.zip"))) == 4
    assert "agent" in Path("out/sources.csv").read_text()


def test_a_dead_address_fails_at_once(capsys):
    Path("study.yml").write_text("tasks: [CartPole-v1]\nmethods: [alone]")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert main(["study", "study.yml", "--out", "out", "--ray", f"127.0.0.1:{closed.getsockname()[1]}"]) == 2
    assert "No Ray cluster answers" in capsys.readouterr().err


@pytest.mark.parametrize(("device", "share"), [("cpu", 0), ("auto", 0.25)])
def test_only_a_run_that_may_use_a_gpu_asks_for_a_share(device, share):
    Path("study.yml").write_text(f"seeds: 1\ntasks: [CartPole-v1]\nmethods: {{alone: {{device: {device}}}}}")
    fake = mock.Mock(**{"cluster_resources.return_value": {"CPU": 8, "GPU": 2}, "wait.return_value": ([], [])})
    next(_run_tasks(fake, read_study(Path("study.yml")).runs, Path("out")))
    fake.remote.return_value.return_value.options.assert_called_once_with(num_gpus=share)
