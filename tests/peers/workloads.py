"""What the checks of the benchmark's workloads share. They run on the CPU, in fp32."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

from peers import SCORIA
from safetensors.torch import load_file, save_file


def check(what, ours, theirs, limit=1e-3):
    assert ours.shape == theirs.shape, (what, ours.shape, theirs.shape)
    error = (ours - theirs).abs().max().item()
    print(f"{what}: largest error {error:.2g} (limit {limit:.2g}) in values up to {theirs.abs().max():.3g}", flush=True)
    if not error <= limit:
        sys.exit(f"FAILED: {what}")


def check_close(what, ours, theirs):
    check(what, ours, theirs, 2e-5 * theirs.abs().max().item())


def workload(*arguments):
    command = [SCORIA, "bench", "workload", *map(str, arguments), "--device", "cpu", "--precision", "fp32"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def describe(*arguments):
    return json.loads(workload(*arguments, "--describe"))


def settings(**values):
    return [part for name, value in values.items() for part in ("--set", f"{name}={value}")]


def sizes_of(described):
    return SimpleNamespace(**{name: json.loads(text) for name, text in described["hyperparameters"].items()})


def evaluate(weights, inputs, *arguments):
    """What the workload exposes."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for file, tensors in [("weights", weights), ("inputs", inputs)]:
            save_file({name: x.detach().contiguous().clone() for name, x in tensors.items()}, work / file)
        workload(*arguments, "--evaluate", work / "out", "--weights", work / "weights", "--inputs", work / "inputs")
        return {name: x.clone() for name, x in load_file(work / "out").items()}


def check_shapes(command, weights):
    described = describe(*command.split(), "--size", "full")
    ours = {(name, tuple(shape)) for name, shape in described["shapes"].items()}
    theirs = {(name, tuple(x.shape)) for name, x in weights.items()}
    assert ours == theirs, (command, sorted(ours ^ theirs)[:10])
    assert described["parameters"] == sum(x.numel() for x in weights.values())
    print(f"{command}: {described['parameters']:,} parameters, in {len(ours)} tensors of the same names and shapes")
    return described["parameters"]


def randomized(model):
    """The usual first values would hide mistakes: biases are zero, gains one, and attention nearly uniform."""
    trained = {name: x for name, x in model.named_parameters() if x.requires_grad}
    statistics = {name: x for name, x in model.named_buffers() if "running_" in name}
    for name, x in (trained | statistics).items():
        if x.dim() > 1 and not name.endswith(("weight_g", "layer_scale")):
            x.normal_(0, x[0].numel() ** -0.5)
        elif name.endswith(("bias", "running_mean")):
            x.normal_(0, 0.2)
        else:
            x.uniform_(0.5, 1.5)
    return model.eval()
