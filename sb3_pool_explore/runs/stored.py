"""A run's folder or a model's file, read for going on. Either may be a stranger's, so none of its code may run."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_pool_explore.algorithms.pooled import COPIES_KEY, Pooled
from sb3_pool_explore.algorithms.q_learning import FORMAT_VERSION
from sb3_pool_explore.errors import InputError, MissingFileError, check_format
from sb3_pool_explore.networks.forward import networks_of
from sb3_pool_explore.runs.run import SETTINGS
from sb3_pool_explore.runs.snapshot import COUNTERS
from sb3_pool_explore.runs.spec import RunSpec, argument_names
from sb3_pool_explore.settings import Settings, as_list
from sb3_pool_explore.settings.values import code_in
from sb3_pool_explore.sources.archive import Weights, build_policy, read_archive, read_optimizer
from sb3_pool_explore.sources.loading import check_present
from sb3_pool_explore.sources.pickles import is_pickled, read_pickled
from sb3_pool_explore.sources.side_files import SideFiles
from sb3_pool_explore.sources.source import blamed_on
from sb3_pool_explore.system.state import State

_KNOWN_CODE = re.compile(
    r"torch\.(nn(\.modules\.activation)?|optim(\.[a-z]+)?)\.[A-Z]\w+"
    r"|stable_baselines3\.common\.(torch_layers\.[A-Z]\w+|atari_wrappers\.AtariWrapper)"
    r"|sb3_pool_explore\.(networks\.(pong\.PongCNN|compact\.CompactCNN|flat\.FlatParts)|envs\.(ActionRemap|DiscreteActions|PongDistanceReward))"
)
_NOT_CARRIED_OVER = {"policy", "device", "verbose", "tensorboard_log", "init_from", "optimize_memory_usage"}
_BY_HAND = "If you trust it, go on with it from Python"


def read_spec(folder: Path) -> RunSpec:
    """That of a run of ``sb3-pool train``."""
    try:
        stored = json.loads((folder / SETTINGS).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise MissingFileError(
            f"{folder} has no readable {SETTINGS}. Give a run's folder or a model's .zip."
        ) from error
    if "method" in stored:
        raise InputError(f"{folder} is a study's run. Run the study again, and it goes on.")
    return RunSpec.checked(stored)


def needing_trust(settings: Settings) -> list[str]:
    """What in the settings imports or evaluates anything but known classes, or may write outside the run's folder."""
    wrappers = as_list(settings.get("env_wrapper")) + as_list(settings.get("vec_env_wrapper"))
    named = [name for entry in wrappers for name in (entry if isinstance(entry, dict) else [entry])]
    found = [text for text in (*named, *code_in(settings)) if not _KNOWN_CODE.fullmatch(str(text))]
    found += [key for key in settings.get("env_kwargs") or {} if key != "frameskip"]
    return found + ["tensorboard_log"] * ("tensorboard_log" in settings)


@dataclass
class SavedModel:
    """A DQN or QRDQN file of any age."""

    path: Path
    data: State
    weights: Weights
    policy: BasePolicy  # without a target network
    optimizer: State | None

    @classmethod
    def read(cls, path: Path) -> "SavedModel":
        path = path if path.exists() else Path(f"{path}.zip")
        if not path.is_file():
            raise MissingFileError(f"There is no file or folder {path}. Give a run's folder or a model's .zip.")
        with blamed_on(path, "Model"):
            (data, weights), beside = read_archive(path), SideFiles.beside(path)
            check_format("it", data.get("pool_explore_format") or 0, FORMAT_VERSION)
            if not any(name.startswith(("q_net.", "quantile_net.")) for name in weights):
                raise InputError("it is not a DQN or QRDQN. Give it to --sources, and it can teach a new learner.")
            if data.get("normalizes_observations", beside.statistics or beside.config.get("normalize")):
                raise InputError(f"it was trained under VecNormalize. {_BY_HAND}, with its statistics.")
            return cls(path, data, weights, build_policy(data, weights, {}), read_optimizer(path))

    @property
    def algo(self) -> str:
        return "pool_qrdqn" if hasattr(self.policy, "quantile_net") else "pool_dqn"

    def settings(self) -> Settings:
        """The algorithm's arguments, and the number of envs."""
        with blamed_on(self.path, "Model"):
            names = argument_names(self.algo) - _NOT_CARRIED_OVER | {"n_envs"}
            settings = {name: self._plain(name) for name in sorted(names & self.data.keys())}
        for name in ("replay_buffer_class", "replay_buffer_kwargs"):  # SB3's own choice, which follows from n_steps
            settings.pop(name, None)
        return settings | {"policy": self._policy_name()}

    def sources(self) -> list[Settings]:
        pool = self.data.get("saved_pool") or {"sources": []}
        if is_pickled(pool):
            raise InputError(f"{self.path} has its pool in a pickle, which is not read. Name the pool with --sources.")
        check_present(pool["sources"])
        return pool["sources"]

    def _policy_name(self) -> str:
        if isinstance(self.policy.observation_space, spaces.Dict):
            return "MultiInputPolicy"
        return "CnnPolicy" if any(".cnn." in name for name in self.weights) else "MlpPolicy"

    def _plain(self, name: str) -> object:
        value = self.data[name]
        if not is_pickled(value):
            return value
        if name == "train_freq":
            frequency, unit = read_pickled(value).arguments
            return [frequency, unit.arguments[0]]
        if name == "policy_kwargs":
            return {key: _literal(item) for key, item in value.items() if not key.startswith(":")}
        if name == "learning_rate" and (rate := self._learning_rate(value)):
            return rate
        if name == "replay_buffer_class" and value.get("__module__") == "stable_baselines3.common.buffers":
            return None
        raise InputError(f"its {name} is pickled code, which the command never runs. {_BY_HAND}.")

    def _learning_rate(self, schedule: State) -> float | str | None:
        """SB3's and the zoo's schedules, or else the schedule's last value."""
        if "initial_value" in schedule or (schedule.get("end"), schedule.get("end_fraction")) == (0, 1):
            return f"lin_{schedule.get('initial_value') or schedule['start']}"
        last = self.data.get("uncooled_rate") or (self.optimizer and self.optimizer["param_groups"][0]["lr"])
        return schedule.get("val") or last or None

    def restore(self, model: BaseAlgorithm) -> None:
        """Give a model that was made from :meth:`settings` the file's weights, counts and records."""
        own, theirs = (f"{_shape(one.observation_space)} and {one.action_space}" for one in (model, self.policy))
        if own != theirs:
            raise InputError(f"{self.path} has observations {theirs}, but the env {own}. Give its game and --preset.")
        online, target = networks_of(model.policy)
        online.load_state_dict(next(self.policy.children()).state_dict())
        target.load_state_dict(online.state_dict())
        model.policy.load_state_dict(self.weights, strict=False)
        if self.optimizer:  # before SB3 2.4 it also listed the target network's parameters
            del self.optimizer["param_groups"][0]["params"][len(online.state_dict()) :]
            model.policy.optimizer.load_state_dict(self.optimizer)
        vars(model).update(
            {name: int(self.data[name]) for name in (*COUNTERS, "_total_timesteps") if name in self.data}
        )
        if isinstance(model, Pooled) and self.data.get("saved_pool") and not is_pickled(self.data["saved_pool"]):
            model.pool.load_records(self.data["saved_pool"])
            model.pool.race.load_weights((self.optimizer or {}).get(COPIES_KEY), model.pool.board, model.learner)


def _shape(space: spaces.Space) -> object:
    return {key: _shape(part) for key, part in space.items()} if isinstance(space, spaces.Dict) else space.shape


def _literal(value: object) -> object:
    """SB3 writes ``str(value)`` for what JSON cannot hold. A class becomes its path."""
    if isinstance(value, str) and (match := re.fullmatch(r"<class '([\w.]+)'>", value)):
        return match[1]
    return value
