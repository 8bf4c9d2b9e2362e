"""Export by the recipe in SB3's manual: a module around the policy, given to `torch.onnx.export`."""

import numpy as np
import pytest
import torch as th
from helpers import SMALL, Echo, images
from onnx.reference import ReferenceEvaluator

from sb3_pool_explore import DoubleDQN, preset


class Onnxable(th.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True), self.policy.q_net(observation)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "dynamo"), [("dueling", False), ("atari", False), ("atari", True)])
def test_an_exported_policy_gives_the_same_values(kind, dynamo):
    policy, space, settings = (
        ("CnnPolicy", images(), preset()) if kind == "atari" else ("MlpPolicy", None, {"dueling": True})
    )
    model = DoubleDQN(policy, Echo(space=space), device="cpu", **settings | SMALL).learn(90)
    example, other = (th.as_tensor(model.observation_space.sample()[None]).float() for _ in range(2))
    th.onnx.export(Onnxable(model.policy), example, "model.onnx", input_names=["input"], dynamo=dynamo)
    action, values = ReferenceEvaluator("model.onnx").run(None, {"input": other.numpy()})
    np.testing.assert_allclose(values, model.q_net(other).detach(), atol=1e-4)
    assert action == values.argmax()
