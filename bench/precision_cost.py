"""What rounding costs: val_bpb on the books with it and without, at equal steps and seeds.

`stream` compares two bf16 runs. SCORIA_ACTIVATIONS=bf16 makes a CPU round what a GPU rounds, so this needs no GPU.
`int16` compares that precision with fp32, on a CPU's default model.
"""

import argparse
import sys
import tempfile
from statistics import mean

from peers import BOOKS, scoria, train

# The stream's model is narrow, to be quick, but as deep as the GPU's, since each block rounds the stream again.
MODELS = {"stream": ["depth=8", "aspect_ratio=16", "head_dim=64"], "int16": ["depth=2"]}
# The precision and the environment of the wide side, and then of the narrow one.
SIDES: dict[str, list[tuple[str, dict[str, str]]]] = {
    "stream": [("bf16", {"SCORIA_ACTIVATIONS": "fp32"}), ("bf16", {"SCORIA_ACTIVATIONS": "bf16"})],
    "int16": [("fp32", {}), ("int16", {})],
}
ALLOWED_PERCENT = 0.2


def report(name: str, wide: float, narrow: float) -> float:
    percent = 100 * (narrow / wide - 1)
    print(f"{name}: wide {wide:.5f}, narrow {narrow:.5f}, {percent:+.3f}%", flush=True)
    return percent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounding", choices=SIDES)
    for name, default in {"seeds": 4, "steps": 300, "seq-len": 256, "batch-size": 8, "eval-tokens": 65536}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--set", nargs="+", default=[], help="more hyperparameters of the GPT")
    args = parser.parse_args()
    flags = ["--device", args.device, "--threads", args.threads, "--steps", args.steps]
    flags += ["--seq-len", args.seq_len, "--batch-size", args.batch_size, "--eval-tokens", args.eval_tokens]
    flags += ["--total-batch-size", args.seq_len * args.batch_size, "--set", *MODELS[args.rounding], *args.set]
    pairs = []
    with tempfile.TemporaryDirectory() as data:
        scoria("prepare", BOOKS, "--out", data)
        for seed in range(1, args.seeds + 1):
            runs = [
                train("--data", data, "--seed", seed, "--precision", precision, *flags, environment=environment)
                for precision, environment in SIDES[args.rounding]
            ]
            pairs.append([run.result["val_bpb"] for run in runs])
            report(f"seed {seed}", *pairs[-1])
    if report("mean", *map(mean, zip(*pairs, strict=True))) > ALLOWED_PERCENT:
        sys.exit(f"the narrow side is worse by more than {ALLOWED_PERCENT}%")


if __name__ == "__main__":
    main()
