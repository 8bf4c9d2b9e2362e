"""rl-zoo3 support: ``register()`` adds this package's algorithms to the zoo."""

import runpy
import sys

COMMANDS = ("train", "enjoy", "record-video")


def register() -> None:
    """Add ``pool_dqn``, ``double_dqn`` and ``pool_qrdqn`` to rl-zoo3. Call it before the zoo parses its arguments."""
    import rl_zoo3
    from rl_zoo3 import hyperparams_opt

    from sb3_pool_explore.algorithms import ALGORITHMS
    from sb3_pool_explore.zoo.manager import extend_manager

    rl_zoo3.ALGOS.update(ALGORITHMS)
    tables: list[dict] = [hyperparams_opt.HYPERPARAMS_SAMPLER, hyperparams_opt.HYPERPARAMS_CONVERTER]
    for table in tables:
        table.update({name: table["qrdqn" if name.endswith("qrdqn") else "dqn"] for name in ALGORITHMS})
    extend_manager()


def run(command: str, arguments: list[str]) -> None:
    """Run one of the zoo's own scripts."""
    register()
    sys.argv = [f"sb3-pool zoo {command}", *arguments]
    runpy.run_module(f"rl_zoo3.{command.replace('-', '_')}", run_name="__main__")
