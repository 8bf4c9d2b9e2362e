"""One source from one thing: a model file, a live model, a function or the name of a model-free arm."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

from sb3_pool_explore.envs.inspection import action_meanings, raw_observation_space, stack_depth
from sb3_pool_explore.envs.joystick import joystick
from sb3_pool_explore.envs.normalization import Scales, scales_from_json, scales_of
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.settings import as_list
from sb3_pool_explore.sources.actors import FunctionActor, PolicyActor, PredictorActor, RandomActor
from sb3_pool_explore.sources.archive import build_policy, read_archive
from sb3_pool_explore.sources.finding import model_file
from sb3_pool_explore.sources.meanings import infer_meanings
from sb3_pool_explore.sources.pickles import read_scales
from sb3_pool_explore.sources.side_files import SideFiles
from sb3_pool_explore.sources.source import Source
from sb3_pool_explore.sources.view import View

BUILT_IN = re.compile(r"uniform|(?P<kind>held|untrained)(?::(?P<number>\d+))?")
DEFAULT_HOLD = 16

Options = dict[str, Any]


def open_source(thing: Any, options: Options, env: VecEnv | None) -> Source:
    """The source as it describes itself, before the user's name and actions are applied."""
    if isinstance(thing, str):
        built_in = BUILT_IN.fullmatch(thing)
        return _built_in(built_in, env) if built_in else _from_file(thing, options)
    if isinstance(thing, BaseAlgorithm):
        return _from_model(thing, options)
    if isinstance(thing, BasePolicy):
        return _from_policy(
            type(thing).__name__, _copy_for_acting(thing), options, _scales(options, thing, {}, SideFiles())
        )
    if hasattr(thing, "predict") and not isinstance(thing, type):
        return Source(type(thing).__name__, PredictorActor(thing))
    if callable(thing) and not isinstance(thing, type):
        return Source(getattr(thing, "__name__", type(thing).__name__).strip("<>"), FunctionActor(thing))
    raise InputError("it is not a path, a model or a function of an observation. Give one of those.")


def _from_file(address: str, options: Options) -> Source:
    path = model_file(address)
    data, weights = read_archive(path)
    stated = dict(options.get("policy_kwargs", {}))
    if "features_extractor_class" in options:
        stated["features_extractor_class"] = options["features_extractor_class"]
    policy, beside = build_policy(data, weights, stated), SideFiles.beside(path)
    depth = data.get("frame_stack") or beside.config.get("frame_stack")
    source = _from_policy(path.stem, policy, {"frame_stack": depth} | options, _scales(options, policy, data, beside))
    if source.n_actions is None:
        return source
    if recorded := data.get("action_meanings") or beside.remapped_actions:
        source.meanings = joystick(recorded)
    elif not options.keys() & {"game", "actions", "action_map"}:
        source.meanings = infer_meanings(source.n_actions, beside.env_id, path)
    return source


def _from_model(model: BaseAlgorithm, options: Options) -> Source:
    env = model.get_env()
    if normalizer := model.get_vec_normalize_env():
        options = {"vec_normalize": normalizer} | options
    depth = stack_depth(env) if env else getattr(model, "frame_stack", None)
    policy = _copy_for_acting(getattr(model, "best_policy", model.policy))
    scales = _scales(options, policy, vars(model), SideFiles())
    source = _from_policy(type(model).__name__, policy, {"frame_stack": depth} | options, scales)
    source.meanings = (action_meanings(env) if env else getattr(model, "action_meanings", None)) or source.meanings
    return source


def _copy_for_acting(policy: BasePolicy) -> BasePolicy:
    """Without its optimisers, and without the graphs of gradients that its latest action distribution may hold."""
    replaced: dict[int, Any] = {}
    for module in policy.modules():
        replaced[id(getattr(module, "optimizer", None))] = None
        for value in getattr(getattr(module, "action_dist", None), "__dict__", {}).values():
            if isinstance(value, th.Tensor):
                replaced[id(value)] = value.detach().clone()
            elif any(isinstance(one, th.distributions.Distribution) for one in as_list(value)):
                replaced[id(value)] = None
    return deepcopy(policy, replaced)


def _from_policy(name: str, policy: BasePolicy, options: Options, scales: Scales) -> Source:
    policy.set_training_mode(False)
    view = View(policy.observation_space, options.get("frame_stack"), scales, options.get("observation"))
    if not isinstance(policy.action_space, spaces.Discrete):
        return Source(name, PolicyActor(policy), view, vector_shape=policy.action_space.shape)
    n_actions = int(policy.action_space.n)
    return Source(name, PolicyActor(policy), view, n_actions, infer_meanings(n_actions, None, None))


def _scales(options: Options, policy: BasePolicy, data: dict[str, Any], beside: SideFiles) -> Scales:
    """The statistics that the user states, else the model's own, else those beside it unless it had no use for any.

    :param data: The model's attributes, live or from its file.
    """
    if isinstance(stated := options.get("vec_normalize"), VecNormalize):
        return scales_of(stated)
    if stated is not None:
        return read_scales(Path(stated).expanduser()) if stated else {}
    if data.get("observation_scales"):
        return scales_from_json(data["observation_scales"])
    normalized = data.get("normalizes_observations")
    if normalized is None:
        normalized = beside.config.get("normalize") or _shows_normalizer(policy, data)
    if beside.statistics and normalized is not False:
        return read_scales(beside.statistics)
    if normalized:
        raise InputError(
            "it was trained under VecNormalize, but its statistics are not with it. State their file, as in "
            "source_models=[{'source': PATH, 'vec_normalize': 'stats.pkl'}], or False if only rewards were scaled."
        )
    return {}


def _shows_normalizer(policy: BasePolicy, data: dict[str, Any]) -> bool | None:
    """An on-policy algorithm keeps its last original observation under VecNormalize alone. None if we cannot tell."""
    if not (isinstance(policy, ActorCriticPolicy) and data.get("num_timesteps") and "_last_original_obs" in data):
        return None
    if data["_last_original_obs"] is None:
        return False
    return None if is_image_space(policy.observation_space) else True


def _built_in(match: re.Match[str], env: VecEnv | None) -> Source:
    if match["kind"] != "untrained":
        hold = int(match["number"] or DEFAULT_HOLD) if match["kind"] else 1
        return Source(match[0], RandomActor(max(hold, 1)))
    if env is None:
        raise InputError("an untrained network needs the env's spaces. Pass env=... to load_source.")
    space = raw_observation_space(env)
    kind = MultiInputPolicy if isinstance(space, spaces.Dict) else CnnPolicy if is_image_space(space) else MlpPolicy
    with th.random.fork_rng(devices=[]):
        th.default_generator.manual_seed(int(match["number"] or 0))
        policy = kind(deepcopy(space), env.action_space, float)  # type: ignore[arg-type]
    return Source(match[0], PolicyActor(policy), View(space, None, {}))
