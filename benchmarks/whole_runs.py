"""Time of a whole run from the command and from the zoo, and with 100 sources, beside the Python API alone.

    python benchmarks/whole_runs.py [ENV:STEPS ...]

Each has its defaults. The clock runs over the whole process, so it counts imports, logs, evaluations, checkpoints
and saving. It is the process's own clock on one core, which is the wall time of an idle core.
"""

import os
import subprocess
import sys
import tempfile

import psutil
from figures import read_figures, write_figures

API = """
import sys
from stable_baselines3.common.env_util import make_vec_env
from sb3_pool_explore import PoolDQN, make_atari_vec_env, preset
name, steps, sources = sys.argv[1:]
pool = [f"untrained:{seed}" for seed in range(int(sources))]
is_atari = "NoFrameskip" in name
policy, env = ("CnnPolicy", make_atari_vec_env(name, 16, 0)) if is_atari else ("MlpPolicy", make_vec_env(name))
PoolDQN(policy, env, seed=0, source_models=pool, **preset("pool_dqn", name)).learn(int(steps)).save("model")
"""


def seconds(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        return round(sum(os.times()[2:4]) - before, 1)


if __name__ == "__main__":
    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
    rows = {f"{row['env']}:{row['steps']}": row for row in read_figures("whole_runs")}
    for case in sys.argv[1:] or ["Acrobot-v1:50000", "Acrobot-v1:200000", "AmidarNoFrameskip-v4:150000"]:
        name, steps = case.split(":")
        command = ["-m", "sb3_pool_explore"]
        times = {
            "python": seconds("-c", API, name, steps, "0"),
            "100 sources": seconds("-c", API, name, steps, "100"),
            "command": seconds(*command, "train", name, "--steps", steps, "--sources"),
            "zoo": seconds(*command, "zoo", "train", "--algo", "pool_dqn", "--env", name, "-n", steps, "--seed", "0"),
        }
        ratios = {key: round(times["python"] / value, 2) for key, value in times.items()}
        rows[case] = {"env": name, "steps": int(steps), "seconds": times, "speed_ratios": ratios}
        print(rows[case], flush=True)
        write_figures("whole_runs", rows.values())
