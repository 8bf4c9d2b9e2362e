"""``init_from``: a learner that starts with a source's architecture and weights."""

from collections.abc import Iterable

from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.forward import ValueNetwork
from sb3_pool_explore.networks.weights import carry_weights
from sb3_pool_explore.settings import Settings
from sb3_pool_explore.settings.values import Suggested
from sb3_pool_explore.sources.actors import PolicyActor
from sb3_pool_explore.sources.loading import load_source
from sb3_pool_explore.sources.selection import Features
from sb3_pool_explore.sources.source import blamed_on

_HEADS = ("n_bins", "n_quantiles")
_TORSO = ("net_arch", "activation_fn", "features_extractor_class", "features_extractor_kwargs", "normalize_images")


class FineTuning:
    def __init__(self, init_from: object, env: VecEnv | None) -> None:
        arguments: Settings = init_from if isinstance(init_from, dict) else {"source": init_from}
        source = self._source = load_source(env=env, **arguments)
        with blamed_on(source.name):
            if not isinstance(source.actor, PolicyActor) or source.actor.value_network is None or env is None:
                raise InputError("init_from needs an env, and a DQN or QRDQN model. Use others as source_models.")
            assert source.view is not None
            selection = source.view.selections.get(None)
            self._features = selection.indices if isinstance(selection, Features) else None
            if source.view.is_stated and self._features is None:
                raise InputError("weights can follow an observation only by indices. Use it in source_models.")
        self._policy, self._network, self._donors = source.actor.policy, source.actor.value_network, source.donors(env)

    def policy_kwargs(self, given: Settings, head: str) -> Settings:
        """With the source's architecture, unless the user has named one.

        :param head: The one of the heads' arguments that the learner's algorithm takes.
        """
        if given.keys() & {*_TORSO, *_HEADS} and not isinstance(given, Suggested):
            return given
        own = {key: value for key, value in given.items() if key not in (*_TORSO, *_HEADS)}
        return own | {key: getattr(self._policy, key) for key in (*_TORSO, head) if hasattr(self._policy, key)}

    def give_weights(self, networks: Iterable[ValueNetwork]) -> None:
        with blamed_on(self._source.name):
            for network in networks:
                carry_weights(self._network, network, self._donors, self._features)
