"""Holds the ant of the `brax` bench to MuJoCo, and stores a few of MuJoCo's trajectories for the tests.

The argument is Brax's envs/assets/ant.xml. Actions are random, and change every five ticks, as in an episode.
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
import torch
from safetensors.torch import save_file
from workloads import evaluate, settings

FOLDER = Path(__file__).resolve().parents[1] / "tools/bench/ant"
WORLDS, STORED, TICKS = 256, 4, 100
# Brax turns two ankles about the opposite axis, and lists the fourth leg's motors first.
JOINTS = np.array([1, 1, 1, -1, 1, -1, 1, 1])
SIGNS = np.concatenate([np.ones(7), JOINTS, np.ones(6), JOINTS])


def trajectory(model, random):
    data = mujoco.MjData(model)
    data.qpos = model.numeric("init_qpos").data + random.uniform(-0.1, 0.1, 15)
    data.qpos[3:7] /= np.linalg.norm(data.qpos[3:7])
    data.qvel = 0.1 * random.normal(size=14)
    actions = np.tanh(0.7 * random.normal(size=(TICKS // 5, 8))).repeat(5, 0)
    states, contacts = [np.concatenate([data.qpos, data.qvel])], 0
    for action in actions:
        data.ctrl = np.roll(action * JOINTS, 2)
        mujoco.mj_step(model, data)
        states.append(np.concatenate([data.qpos, data.qvel]))
        contacts += data.ncon > 0
    return np.array(states) * SIGNS, actions, contacts


def main():
    model, random = mujoco.MjModel.from_xml_path(sys.argv[1]), np.random.default_rng(0)
    model.opt.iterations = 100
    columns = zip(*(trajectory(model, random) for _ in range(WORLDS)), strict=True)
    states, actions, contacts = (torch.tensor(np.array(column)).float() for column in columns)
    print(f"MuJoCo {mujoco.__version__}; a foot touches in {contacts.mean() / TICKS:.0%} of the ticks")
    inputs = {"states": states, "actions": actions}
    ours = evaluate({}, inputs, FOLDER / "replay.cpp", *settings(worlds=WORLDS), *sys.argv[2:])
    gaps = (ours["ticks"] - states[:, 1:]).abs().amax(2)
    print(f"a tick: median error {gaps.median():.1e}, largest {gaps.max():.1e}")
    ends = (ours["trajectories"] - states[:, 1:])[:, -1, :15].abs().amax(1)
    print(f"the places after {TICKS} ticks: median error {ends.median():.1e}; over 0.01 in {(ends > 1e-2).sum()}")
    save_file({name: x[:STORED].clone() for name, x in inputs.items()}, FOLDER / "mujoco.safetensors")
    sys.exit(0 if gaps.max() < 1e-2 else "FAILED")


if __name__ == "__main__":
    main()
