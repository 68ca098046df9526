"""What a bf16 residual stream costs: val_bpb on the books against an fp32 one, at equal steps and seeds.

Both sides are bf16 runs. SCORIA_ACTIVATIONS=bf16 makes a CPU round what a GPU rounds, so this needs no GPU.
"""

import argparse
import sys
import tempfile
from statistics import mean

from peers import BOOKS, scoria, train

# Narrow, to be quick, but as deep as the GPU's model, since each block rounds the stream again.
MODEL = ["depth=8", "aspect_ratio=16", "head_dim=64"]
ALLOWED_PERCENT = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seeds": 4, "steps": 300, "seq-len": 256, "batch-size": 8, "eval-tokens": 65536}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--set", nargs="+", default=[], help="more hyperparameters of the GPT")
    args = parser.parse_args()
    flags = ["--device", args.device, "--threads", 1, "--precision", "bf16", "--steps", args.steps]
    flags += ["--seq-len", args.seq_len, "--batch-size", args.batch_size, "--eval-tokens", args.eval_tokens]
    flags += ["--total-batch-size", args.seq_len * args.batch_size, "--set", *MODEL, *args.set]
    scores: dict[str, list[float]] = {"fp32": [], "bf16": []}

    def report(name: str, wide: float, narrow: float) -> float:
        percent = 100 * (narrow / wide - 1)
        print(f"{name}: fp32 {wide:.5f}, bf16 {narrow:.5f}, {percent:+.3f}%", flush=True)
        return percent

    with tempfile.TemporaryDirectory() as data:
        scoria("prepare", BOOKS, "--out", data)
        for seed in range(1, args.seeds + 1):
            for activations, found in scores.items():
                run = train("--data", data, "--seed", seed, *flags, environment={"SCORIA_ACTIVATIONS": activations})
                found.append(run.result["val_bpb"])
            report(f"seed {seed}", scores["fp32"][-1], scores["bf16"][-1])
    if report("mean", mean(scores["fp32"]), mean(scores["bf16"])) > ALLOWED_PERCENT:
        sys.exit(f"bf16 is worse by more than {ALLOWED_PERCENT}%")


if __name__ == "__main__":
    main()
