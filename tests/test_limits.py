"""Input that asks for unbounded work, and machines that allow less than they seem to."""

import struct
import tracemalloc
import zipfile
from pathlib import Path

import psutil
import pytest
import torch as th
from helpers import Echo, images, rewrite

from sb3_pool_explore import DoubleDQN, load_source
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.settings import read_yaml
from sb3_pool_explore.system import limits

CONTAINERS = {
    "0::/jobs/mine": {
        "jobs/memory.max": "500000000",
        "jobs/memory.current": "450000000",
        "jobs/memory.stat": "anon 400000000\nactive_file 20000000\ninactive_file 30000000",
        "jobs/cpu.max": "250000 100000",
        "jobs/mine/memory.max": "max",
        "jobs/mine/memory.current": "1",
        "jobs/mine/cpu.max": "max 100000",
    },
    "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc": {
        "memory/memory.limit_in_bytes": "500000000",
        "memory/memory.usage_in_bytes": "450000000",
        "memory/memory.stat": "inactive_file 1\ntotal_active_file 0\ntotal_inactive_file 50000000",
        "cpu,cpuacct/cpu.cfs_quota_us": "250000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("membership", CONTAINERS, ids=["cgroup 2", "cgroup 1"])
def test_a_containers_limits_hold(membership, monkeypatch, tmp_path):
    for name, content in (CONTAINERS[membership] | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content + "\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "usable_cores", lambda: list(range(64)))
    assert (limits.free_memory(), limits.core_count()) == (10**8, 3)
    with pytest.raises(InputError, match=r"0\.1 GB of memory"):
        DoubleDQN("CnnPolicy", Echo(space=images(size=84))).learn(100_000)


LAUGHS = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))


@pytest.mark.parametrize("text", ["a: " + "[" * 5000 + "]" * 5000, LAUGHS, CHAIN, "a: &a [*a]"], ids=range(4))
def test_yaml_without_bounds_is_refused(text, cartpole_zip):
    Path("config.yml").write_text(text)
    with pytest.raises(InputError, match="levels deep"):
        read_yaml(Path("config.yml"))
    with pytest.raises(InputError, match=r"config\.yml.*levels deep"):
        load_source(rewrite(cartpole_zip, "model.zip"))


def with_false_size(good):
    with zipfile.ZipFile(good) as old, zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as new:
        new.writestr("data", bytes(10**8))
        new.writestr("policy.pth", old.read("policy.pth"))
    Path("bad.zip").write_bytes(Path("bad.zip").read_bytes().replace(struct.pack("<I", 10**8), struct.pack("<I", 99)))


def in_bzip2(good):
    with zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_BZIP2) as new:
        new.writestr("data", "{}")
        new.writestr("policy.pth", "")


def with_json(key, **values):
    return lambda good: rewrite(good, "bad.zip", lambda data: data[key].update(values))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (with_json("policy_kwargs", net_arch=[12_000] * 3), "more weights than it holds"),
        (with_json("policy_kwargs", net_arch=[1] * 100_000), "more weights than it holds"),
        (with_json("observation_space", _shape=[4, 10_000, 10_000]), "past the limit"),
        (lambda good: rewrite(good, "bad.zip", tensors=lambda _: {"q_net.a": th.ones(1).expand(10**9)}), "unpacks to"),
        (with_false_size, "damaged"),
        (in_bzip2, "compressed in a way"),
    ],
)
def test_a_small_file_cannot_ask_for_much_memory(make, cause, cartpole_zip):
    make(cartpole_zip)
    before = psutil.Process().memory_info().rss
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause) as refusal:
            load_source("bad.zip")
        assert tracemalloc.get_traced_memory()[1] < 3e7
    finally:
        tracemalloc.stop()
    assert psutil.Process().memory_info().rss - before < 1e8, refusal  # the traceback still holds whatever was built


def test_a_long_hold_costs_no_memory():
    source = load_source("held:1000000000000", env := Echo())
    assert source.predict(env.reset()[0])[0] in env.action_space
