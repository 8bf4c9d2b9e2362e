import base64
import io
import pickle
import random
import zipfile
from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from gymnasium import spaces
from helpers import SMALL, Echo, Steered, Trap, Watch, assert_plays_alike, balance, echoes, images, lively, rewrite
from sb3_contrib import QRDQN, TRPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from sb3_pool_explore import DoubleDQN, PoolDQN, load_source, make_atari_vec_env
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.sources import archive
from sb3_pool_explore.sources.finding import STARTER_FOLDER

MIXED = spaces.Dict(
    picture=images(1),
    vector=spaces.Box(np.float32([0, 1]), np.float32([2, 3])),
    one=spaces.Discrete(3),
    bits=spaces.MultiBinary(3),
)
GREEDY = {"strategy": "thesis", "exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 10**6}


def zoo_run(folder, model, env_id, **config):
    settings = Path(folder, env_id)
    settings.mkdir(parents=True)
    model.save(Path(folder, f"{env_id}.zip"))
    (settings / "args.yml").write_text(yaml.dump(OrderedDict(env=env_id, env_kwargs=None)))
    (settings / "config.yml").write_text(yaml.dump(OrderedDict(config, train_freq=(1, "step"))), newline="\r\n")
    return settings


def names(source_models, env="CartPole-v1"):
    model = PoolDQN("MlpPolicy", env, source_models=source_models, strategy="thesis", **SMALL)
    return [row.name for row in model.pool_summary()]


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO, A2C, TRPO, RecurrentPPO, DoubleDQN])
@pytest.mark.parametrize(
    ("policy", "space"), [("MlpPolicy", None), ("CnnPolicy", images()), ("MultiInputPolicy", MIXED)]
)
def test_every_kind_of_file_acts_as_its_model(algorithm, policy, space):
    kwargs = {"activation_fn": nn.ELU, "net_arch": [16]} | ({"n_quantiles": 3} if algorithm is QRDQN else {})
    model = lively(algorithm, echoes(space), policy, policy_kwargs=kwargs)
    model.save("model")
    assert_plays_alike(load_source("model"), model, echoes(space), echoes(space))


@pytest.mark.parametrize(
    "space", [spaces.Discrete(9), spaces.MultiDiscrete([4, 5]), spaces.Dict(a=spaces.MultiDiscrete([4, 5]))]
)
def test_countable_observations(space):
    model = lively(DQN, echoes(space), "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy")
    model.save("model")
    assert_plays_alike(load_source("model", echoes(space)), model, echoes(space), echoes(space))


def as_in_2020(data):
    for key in ("observation_space", "action_space"):
        data[key][":type:"] = data[key][":type:"].replace("gymnasium", "gym")
        data[key]["shape"] = data[key].pop("_shape")
    data["action_space"]["n"] = int(data["action_space"]["n"])
    data["policy_kwargs"] = {"net_arch": [8, {"pi": [7], "vf": [5]}], "sde_net_arch": None}


def with_shared_layers(weights):
    renamed = {name.replace("policy_net.0", "shared_net.0"): tensor for name, tensor in weights.items()}
    return {
        name.replace("policy_net.2", "policy_net.0"): tensor
        for name, tensor in renamed.items()
        if not name.startswith(("pi_", "vf_"))
    }


def test_an_actor_critic_from_2020():
    model = lively(PPO, echoes(images()), "CnnPolicy", policy_kwargs={"net_arch": {"pi": [8, 7], "vf": [5]}})
    model.save("new")
    source = load_source(rewrite("new.zip", "old.zip", as_in_2020, with_shared_layers))
    assert_plays_alike(source, model, echoes(images()), echoes(images()))


def test_no_pickled_code_runs_and_the_generators_stay(cartpole_zip):
    def set_traps(data):
        for value in data.values():
            if isinstance(value, dict) and ":serialized:" in value:
                value[":serialized:"] = base64.b64encode(pickle.dumps(Trap())).decode()

    def generators():
        return pickle.dumps((random.getstate(), np.random.get_state(), th.get_rng_state().tolist()))

    before = generators()
    load_source(rewrite(cartpole_zip, "trapped.zip", set_traps), gym.make("CartPole-v1"))
    assert generators() == before
    with pytest.raises(InputError, match="damaged"):
        load_source(rewrite(cartpole_zip, "weights.zip", tensors=lambda _: Trap()))
    Path("stats.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="no VecNormalize statistics"):
        load_source(cartpole_zip, vec_normalize="stats.pkl")
    Path("config.yml").write_text("frame_stack: !!python/object/apply:os.mkdir [sprung]")
    load_source("trapped.zip")
    assert not Path("sprung").exists()


class Doubling(BaseFeaturesExtractor):
    def __init__(self, space, activation):
        super().__init__(space, 4)
        self.activation = activation()

    def forward(self, observations):
        return self.activation(2 * observations)


def test_a_custom_extractor_is_imported_or_passed():
    kwargs = {"features_extractor_class": Doubling, "features_extractor_kwargs": {"activation": nn.Tanh}}
    model = lively(DQN, echoes(), policy_kwargs=kwargs)
    model.save("model")
    assert_plays_alike(load_source("model"), model, echoes(), echoes())
    rewrite(
        "model.zip",
        "other.zip",
        lambda data: data["policy_kwargs"].update(features_extractor_class="<class 'lab.Net'>"),
    )
    with pytest.raises(InputError, match=r"other\.zip.*lab\.Net.*features_extractor_class"):
        load_source("other")
    assert_plays_alike(load_source("other", features_extractor_class=Doubling), model, echoes(), echoes())


@pytest.mark.parametrize("target_stack", [1, 3, 5])
@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_a_source_has_its_own_statistics_stack_and_state_in_a_pool(target_stack, algorithm):
    def own_env():
        env = VecNormalize(echoes(), training=False)
        env.obs_rms.mean += 0.3
        env.obs_rms.var *= 0.2
        return VecFrameStack(env, 3)

    model = lively(algorithm, own_env())
    model.get_vec_normalize_env().save(
        zoo_run("Echo-v0_1", model, "Echo-v0", normalize=True, frame_stack=3) / "vecnormalize.pkl"
    )
    assert_plays_alike(load_source("Echo-v0_1"), model, VecFrameStack(echoes(), target_stack), own_env())
    expected, env = [], own_env()
    env.seed(0)
    evaluate_policy(model, env, 8, callback=lambda local, _: expected.append(local["actions"][local["i"]]))
    watch = Watch(lambda callback: callback.locals["actions"].copy())
    target = VecNormalize(VecFrameStack(echoes(), target_stack))
    PoolDQN("MlpPolicy", target, source_models="Echo-v0_1", **SMALL | GREEDY).learn(40, watch)
    assert np.ravel(watch.seen).tolist() == expected


def test_lost_statistics_are_an_error():
    PPO("MlpPolicy", VecNormalize(echoes()), n_steps=32).learn(1).save("model")
    with pytest.raises(InputError, match=r"VecNormalize.*vec_normalize"):
        load_source("model")


def test_images_are_restacked_and_may_be_channels_last():
    grey = spaces.Box(0, 255, (36, 36, 1), np.uint8)
    model = lively(DQN, VecFrameStack(echoes(grey), 4), "CnnPolicy")
    model.save("model")
    for depth in (1, 4):
        assert_plays_alike(
            load_source("model"), model, VecFrameStack(echoes(grey), depth), VecFrameStack(echoes(grey), 4)
        )


def test_a_live_model_is_frozen_at_the_time_it_is_given():
    model = A2C("MlpPolicy", echoes(), seed=0).learn(10)
    source, batch = load_source(model), np.random.default_rng(0).normal(size=(50, 4))
    before = model.predict(batch, deterministic=True)[0]
    model.learn(300)
    assert source.predict(batch)[0].tolist() == before.tolist() != model.predict(batch, deterministic=True)[0].tolist()


def test_a_function_is_a_source():
    assert evaluate_policy(load_source(balance), make_vec_env("CartPole-v1", 2, 0), 2)[0] == 500
    with pytest.raises(InputError, match="from 0 to 1"):
        PoolDQN("MlpPolicy", "CartPole-v1", source_models=lambda observation: -1).learn(1)


def test_folders_globs_runs_and_repeats(cartpole_zip, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a.zip", "deep/a.zip", "b v1.5.zip", "._a.zip"):
        rewrite(cartpole_zip, Path("mes modèles [1]", name))
    model = DQN.load(cartpole_zip)
    zoo_run("logs/dqn/CartPole-v1_1", model, "CartPole-v1")
    for extra in ("best_model", "rl_model_10_steps"):
        model.save(f"logs/dqn/CartPole-v1_1/{extra}")
    assert names("~/mes modèles [1]") == ["mes modèles [1]/a", "b v1.5", "deep/a"]
    assert names("mes*/b*") == names(Path("mes modèles [1]/b v1.5")) == ["b v1.5"]
    assert names(["logs", "logs/dqn/*", "./logs/dqn/CartPole-v1_1/CartPole-v1"]) == ["CartPole-v1"]
    Path("logs/dqn/CartPole-v1_1/CartPole-v1.zip").unlink()
    assert names("logs") == ["best_model"]


def test_runs_emptied_into_one_folder_keep_their_own_settings(six_actions, alien):
    for game in ("Pong", "Qbert"):
        settings = zoo_run("all", six_actions, f"{game}NoFrameskip-v4")
        settings.rename(f"all/{game[0]}")
        Path(f"{settings}.zip").rename(f"all/{game[0]}.zip")
    Path("all.zip").write_text("the same folder, packed")
    assert names("all", alien) == ["P", "Q"]
    assert [load_source(f"all/{name}").meanings[2] for name in "PQ"] == ["RIGHT", "UP"]


@pytest.fixture(scope="module")
def six_actions():
    return lively(DQN, echoes(images(size=84)), "CnnPolicy")


@pytest.fixture(scope="module")
def alien():
    return make_atari_vec_env("Alien")


def test_action_meanings_by_rank_of_evidence(six_actions, alien):
    def meanings(source, **options):
        return [alien.get_action_meanings()[action] for action in load_source(source, alien, **options).table]

    pong, qbert = (
        ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"],
        ["NOOP", "FIRE", "UP", "RIGHT", "LEFT", "DOWN"],
    )
    for path in ("plain/model", "ALE-Pong-v5/dqn-QbertNoFrameskip-v4", "ALE-Pong-v5/model"):
        six_actions.save(path + ".zip")
    zoo_run("ALE-Pong-v5/run", six_actions, "QbertNoFrameskip-v4")
    six_actions.save("ALE-Pong-v5/run/best_model")
    assert meanings("ALE-Pong-v5/model") == pong
    assert meanings("ALE-Pong-v5/dqn-QbertNoFrameskip-v4") == meanings("ALE-Pong-v5/run/best_model") == qbert
    assert meanings("ALE-Pong-v5/run", game="Pong") == pong
    for unknown in ("plain/model", six_actions):
        with pytest.raises(InputError, match=r"which joystick.*'game'"):
            load_source(unknown, make_atari_vec_env("Pong"))
    with pytest.raises(InputError, match="6 actions, but Breakout has 4"):
        meanings("plain/model", game="Breakout")


def test_our_own_models_record_their_joystick(alien):
    DoubleDQN("CnnPolicy", make_atari_vec_env("Pong", actions=["NOOP", "RIGHT", "LEFT"]), **SMALL).save("model")
    assert load_source("model", alien).table.tolist() == [0, 3, 4]


def test_outside_atari_unequal_spaces_take_a_table(cartpole_zip):
    with pytest.raises(InputError, match=r"2 actions and the env has 3.*action_map"):
        load_source(cartpole_zip, Echo())
    batch = np.random.default_rng(0).normal(size=(20, 4))
    mapped = load_source(cartpole_zip, Echo(), action_map={0: 2, 1: 0}).predict(batch)[0]
    assert mapped.tolist() == (2 - 2 * load_source(cartpole_zip).predict(batch)[0]).tolist()
    for table in ([0], [0, 3], [0, -1], [0, 0.5]):
        with pytest.raises(InputError, match="action_map"):
            load_source(cartpole_zip, Echo(), action_map=table)


def test_the_starter_pool_has_the_thesis_games_but_the_targets(alien):
    found = names("starter", alien)
    assert len(found) == 12 and "Alien" not in found and "DemonAttack" in found
    assert sum(path.stat().st_size for path in STARTER_FOLDER.iterdir()) <= 25e6


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name.replace("_", "."), content)


BAD_FILES = {
    "no such file": lambda good: None,
    "cut short": lambda good: Path("bad.zip").write_bytes(good.read_bytes()[:5000]),
    "not a model": lambda good: Path("bad.zip").write_text("hello"),
    "not an SB3 model": lambda good: zipped("bad.zip", notes_txt="hello"),
    "cannot be rebuilt": lambda good: rewrite(good, "bad.zip", lambda data: {"policy_kwargs": {}}),
    "vectors of shape": lambda good: SAC("MlpPolicy", Steered(), buffer_size=1).save("bad"),
    "NaN": lambda good: rewrite(good, "bad.zip", tensors=lambda weights: {k: v * np.nan for k, v in weights.items()}),
    "holds no .zip": lambda good: Path("bad").mkdir(),
    r"shape \(6,\).*shape \(4,\)": lambda good: DQN("MlpPolicy", "Acrobot-v1", buffer_size=1).save("bad"),
    "past the limit": lambda good: zipped("bad.zip", data="{}", policy_pth=bytes(2**21)),
    "unpacks to": lambda good: (
        zipped(inner := io.BytesIO(), x=bytes(2**22)),
        zipped("bad.zip", data="{}", policy_pth=inner.getvalue()),
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files_are_named_before_training(cause, cartpole_zip, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**21 if cause != "vectors of shape" else 2**30)
    BAD_FILES[cause](cartpole_zip)
    with pytest.raises(InputError, match=f"bad.*{cause}"):
        names([cartpole_zip, "bad"])


def test_an_empty_glob_is_an_error():
    with pytest.raises(InputError, match="holds no"):
        names("*.zip")


def test_our_models_carry_the_statistics_that_they_were_saved_with():
    model = lively(DoubleDQN, VecNormalize(echoes(spaces.Box(5, 6, (4,)))), learning_starts=10**6).learn(40)
    model.save("run/model")
    VecNormalize(echoes()).save("run/vecnormalize.pkl")  # left by another run
    DoubleDQN.load("run/model", echoes(spaces.Box(5, 6, (4,)))).save("again")
    batch = np.random.default_rng(0).uniform(5, 6, (50, 4))
    expected = model.predict(model.get_vec_normalize_env().normalize_obs(batch), deterministic=True)[0].tolist()
    assert expected != model.predict(batch, deterministic=True)[0].tolist()
    for source in ("run/model", "again", DoubleDQN.load("again")):
        assert load_source(source).predict(batch)[0].tolist() == expected


@pytest.mark.parametrize("algorithm", [DoubleDQN, A2C])
def test_stray_statistics_are_not_given_to_a_model_that_had_none(algorithm):
    lively(algorithm, echoes()).learn(10).save("run/model")
    VecNormalize(echoes()).save("run/vecnormalize.pkl")
    assert load_source("run/model").view.scales == {}


def test_a_live_model_that_has_lost_its_statistics_is_refused():
    A2C("MlpPolicy", VecNormalize(echoes())).learn(10).save("model")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        load_source(A2C.load("model"))


def test_other_statistics_make_another_source(cartpole_zip):
    normalizer, digests = VecNormalize(make_vec_env("CartPole-v1")), set()
    for mean in (0, 0, 1):
        normalizer.obs_rms.mean[:] = mean
        digests.add(load_source(cartpole_zip, vec_normalize=normalizer).digest())
    assert len(digests) == 2
