"""Where the learner's weights start: centred, from ``init_from``, or borrowed from a source early in the run."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.forward import ValueNetwork
from sb3_pool_explore.networks.weights import carry_weights, lend_weights, start_centered
from sb3_pool_explore.sources.loading import load_source
from sb3_pool_explore.sources.source import Source, blamed_on

_BORROWING_UPDATES = 5000  # after this many, the learner's own weights are worth keeping


class StartingWeights(OffPolicyAlgorithm):
    """Mixin for an algorithm that has an online and a target network."""

    normalizes_observations: bool

    def __init__(self, *args: Any, centered_weights: bool = False, init_from: Any = None, **kwargs: Any) -> None:
        self.centered_weights = centered_weights
        super().__init__(*args, **kwargs)
        self._random_start = self._checksum() if hasattr(self, "policy") else None
        if init_from is not None:
            self._fine_tune(init_from)

    def _networks(self) -> tuple[ValueNetwork, ValueNetwork]:
        """The online network and the target network."""
        raise NotImplementedError

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.centered_weights:
            online, target = self._networks()
            start_centered(online)
            target.load_state_dict(online.state_dict())

    def _fine_tune(self, init_from: Any) -> None:
        source = load_source(env=self.env, **init_from if isinstance(init_from, dict) else {"source": init_from})
        with blamed_on(source.name):
            if source.actor.value_network is None or self.env is None:
                raise InputError("init_from needs an env, and a DQN or QRDQN model. Use others as source_models.")
            for own in self._networks():
                carry_weights(source.actor.value_network, own, source.donors(self.env))

    def _checksum(self) -> float:
        return float(self.policy.parameters_to_vector().sum())

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if not self._n_updates and self._checksum() != self._random_start:
            self._random_start = None  # the user has put weights in, by whatever way
        return super()._setup_learn(*args, **kwargs)

    def _borrow(self, source: Source) -> bool:
        """Take over the source's layers that fit, if ours began at random and have learned little. Says if it did."""
        lender = source.actor.value_network
        if lender is None or self._random_start is None or self._n_updates > _BORROWING_UPDATES:
            return False
        assert self.env is not None and source.view is not None
        if self.normalizes_observations or source.view.scales:  # the two would not see the same numbers
            return False
        return all(lend_weights(lender, own, source.donors(self.env)) for own in self._networks())

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_random_start"]
