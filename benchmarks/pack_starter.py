"""Puts the models of the starter study in the package: the online network alone, in half precision.

sb3-pool study benchmarks/studies/starter.yml --out runs/starter
python benchmarks/pack_starter.py runs/starter
"""

import io
import json
import sys
import zipfile
from pathlib import Path

import torch as th

from sb3_pool_explore.sources.archive import read_archive
from sb3_pool_explore.sources.finding import STARTER_FOLDER

KEPT = ("policy_class", "policy_kwargs", "observation_space", "action_space", "action_meanings", "frame_stack")


def without_pickles(value):
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if key != ":serialized:" and " at 0x" not in str(item)}


STARTER_FOLDER.mkdir(exist_ok=True)
for model in sorted(Path(sys.argv[1]).glob("runs/*/starter/seed-0/model.zip")):
    data, weights = read_archive(model)
    tensors = io.BytesIO()
    th.save({name: tensor.half() for name, tensor in weights.items() if name.startswith("q_net.")}, tensors)
    game = model.parts[-4]
    with zipfile.ZipFile(STARTER_FOLDER / f"{game}.zip", "w") as archive:
        # A ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo("data"), json.dumps({key: without_pickles(data[key]) for key in KEPT}))
        archive.writestr(zipfile.ZipInfo("policy.pth"), tensors.getvalue())
    print(game)
