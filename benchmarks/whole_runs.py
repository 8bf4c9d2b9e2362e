"""Time of a whole run from the command and from the zoo, beside the Python API, each with its defaults.

    python benchmarks/whole_runs.py [ENV:STEPS ...]

The clock runs over the whole process, so it counts imports, logs, evaluations, checkpoints and saving. It is the
process's own clock on one core, which is the wall time of an idle core.
"""

import os
import subprocess
import sys
import tempfile

import psutil
from figures import write_figures

API = """
import sys
from stable_baselines3.common.env_util import make_vec_env
from sb3_pool_explore import PoolDQN, make_atari_vec_env, preset
name, steps = sys.argv[1:]
is_atari = "NoFrameskip" in name
policy, env = ("CnnPolicy", make_atari_vec_env(name, 16, 0)) if is_atari else ("MlpPolicy", make_vec_env(name))
PoolDQN(policy, env, seed=0, **preset("pool_dqn", name)).learn(int(steps)).save("model")
"""


def seconds(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        return round(sum(os.times()[2:4]) - before, 1)


if __name__ == "__main__":
    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
    rows = []
    for case in sys.argv[1:] or ["Acrobot-v1:50000", "Acrobot-v1:200000", "AmidarNoFrameskip-v4:200000"]:
        name, steps = case.split(":")
        command = ["-m", "sb3_pool_explore"]
        times = {
            "python": seconds("-c", API, name, steps),
            "command": seconds(*command, "train", name, "--steps", steps, "--sources"),
            "zoo": seconds(*command, "zoo", "train", "--algo", "pool_dqn", "--env", name, "-n", steps, "--seed", "0"),
        }
        ratios = {key: round(times["python"] / value, 2) for key, value in times.items()}
        rows.append({"env": name, "steps": int(steps), "seconds": times, "speed_ratios": ratios})
        print(rows[-1], flush=True)
    write_figures("whole_runs", rows)
