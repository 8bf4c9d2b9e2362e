"""Constructors that show every argument, though some defaults depend on which others are given."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

from sb3_pool_explore.settings import Settings

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# The arguments of SB3's DQN and QRDQN, in order. Ours come after them, by keyword only.
POSITIONAL = """
    policy env learning_rate buffer_size learning_starts batch_size tau gamma train_freq gradient_steps
    replay_buffer_class replay_buffer_kwargs optimize_memory_usage n_steps target_update_interval exploration_fraction
    exploration_initial_eps exploration_final_eps max_grad_norm stats_window_size tensorboard_log policy_kwargs verbose
    seed device _init_setup_model
""".split()  # noqa: SIM905


def with_implied_defaults(constructor: Constructor) -> Constructor:
    """Pass the arguments that were given through the model's ``_completed``, before Python fills in the rest."""

    @wraps(constructor)
    def construct(model: Any, *args: object, **kwargs: object) -> None:
        given = dict(**dict(zip(POSITIONAL[: len(args)], args, strict=True)), **kwargs)
        constructor(model, **model._completed(given))

    return cast(Constructor, construct)


def passed_on(variables: Settings, *kept: str) -> Settings:
    """A constructor's ``locals()``, as the arguments of its parent's."""
    return {name: value for name, value in variables.items() if name not in ("self", "__class__", *kept)}


def arguments_of(model: Any) -> Settings:
    """Those that would make a new model like this one, apart from its policy class and env."""
    names = (signature(type(model)).parameters.keys() & vars(model).keys()) - {"policy", "env"}
    frequency = (model.train_freq.frequency, model.train_freq.unit.value)
    return {name: getattr(model, name) for name in names} | {
        "train_freq": frequency,
        "stats_window_size": model._stats_window_size,
    }
