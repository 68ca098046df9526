"""Tokens a second and peak memory against PyTorch's fastest mode, as the median ratio of interleaved runs."""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from peers import BOOKS, ROOT, Measured, measure, scoria, train

# Depth, context, batch, tokens in a step.
SHAPES = {
    "tiny": (2, 64, 2, 256),
    "small": (4, 512, 8, 4096),
    "large": (6, 2048, 4, 8192),
    "radeon": (6, 2048, 16, 2**19),
    "instinct": (8, 2048, 128, 2**19),
}
GPU_MODES = ["eager-bf16", "compiled-bf16", "flex-bf16"]
FP32_MODES = ["eager-fp32", "compiled-fp32"]
WARM_UP = 2
# glibc then keeps freed memory and backs it with huge pages, which spares PyTorch most page faults.
TUNED_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0xffffffffff:glibc.malloc.hugetlb=1"
}
# Holds both sides to AVX2: Scoria, then PyTorch's own kernels and compiler, oneDNN and MKL.
AVX2 = {
    "SCORIA_CPU_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


# In a process of its own, since a child's peak memory starts from its parent's.
BF16_PROBE = """
import json, timeit, torch
def seconds(dtype):
    x = torch.ones(512, 512, dtype=dtype)
    return min(timeit.repeat(lambda: torch.nn.functional.linear(x, x), number=2, repeat=5))
print(json.dumps({"slowdown": seconds(torch.bfloat16) / seconds(torch.float32)}))
"""


def candidate_modes() -> list[str]:
    slowdown = measure([sys.executable, "-c", BF16_PROBE]).result["slowdown"]
    if slowdown > 3:
        print(
            f"PyTorch's bf16 matmul is {slowdown:.0f} times slower than its fp32 here, so its bf16 modes are left out"
        )
        return FP32_MODES
    return [*FP32_MODES, "eager-bf16", "compiled-bf16"]


def step_seconds(run: Measured) -> float:
    return float(median(run.result["step_seconds"][WARM_UP:]))


def compare(data: Path, shape: str, device: str, precision: str, modes: list[str], rounds: int, steps: int) -> None:
    depth, seq, batch, total = SHAPES[shape]
    sizes = ["--data", data, "--seq-len", seq, "--batch-size", batch, "--total-batch-size", total]
    sizes += ["--steps", WARM_UP + steps]

    def ours() -> Measured:
        return train(
            *sizes, "--set", f"depth={depth}", "--eval-tokens", seq, "--device", device, "--precision", precision
        )

    def theirs(mode: str) -> Measured:
        style, its_precision = mode.split("-")
        command = [sys.executable, ROOT / "bench/torch_gpt.py", *sizes, "--depth", depth]
        command += ["--device", "cpu" if device == "cpu" else "cuda"]
        return measure([*command, "--mode", style, "--precision", its_precision], TUNED_MALLOC)

    def rate(run: Measured) -> float:
        return total / step_seconds(run)

    def megabytes(run: Measured) -> float:
        return run.peak_rss_mb if device == "cpu" else float(run.result["peak_vram_mb"])

    print(f"depth {depth}, context {seq}, batch {batch}", flush=True)
    ours()  # Fills the kernel cache, as the trials fill PyTorch's.
    trials = {}
    for mode in modes:
        try:
            trials[mode] = theirs(mode)
        except RuntimeError as error:
            print(f"  PyTorch {mode} failed: {str(error).strip().splitlines()[-1]}")
    if not trials:
        sys.exit("PyTorch ran in no mode, so there is nothing to compare with")
    for mode, trial in trials.items():
        print(f"  PyTorch {trial.result['version']} {mode}: {rate(trial):,.0f} tokens/s", flush=True)
    fastest = max(trials, key=lambda mode: rate(trials[mode]))
    pairs = [(ours(), theirs(fastest)) for _ in range(rounds)]
    first = pairs[0][0].result
    peak = max(a.result["peak_flops"] for a, _ in pairs)
    print(f"  {first['conditions']['device']}; peak {peak / 1e9:.0f} GFLOP/s in {first['precision']}")
    for name, runs in (("Scoria", [a for a, _ in pairs]), (f"PyTorch {fastest}", [b for _, b in pairs])):
        tokens = median(rate(run) for run in runs)
        print(
            f"  {name}: {tokens:,.0f} tokens/s, {100 * tokens * first['flops_per_token'] / peak:.1f}% of that peak,"
            f" {median(megabytes(run) for run in runs):,.0f} MB"
        )
    ratios = sorted(rate(a) / rate(b) for a, b in pairs)
    memory = median(megabytes(a) / megabytes(b) for a, b in pairs)
    print(f"  speed ratio {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}); memory ratio {memory:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="default: those that suit the device")
    parser.add_argument("--device", choices=["auto", "cpu"], default="auto", help="auto is the first GPU, if any")
    parser.add_argument("--modes", nargs="+", help="such as eager-fp32 or compiled-bf16")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=6, help="timed steps in a run")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--fp32", action="store_true", help="hold both sides to fp32")
    args = parser.parse_args()
    if args.avx2:
        os.environ.update(AVX2)
    gpus = scoria("doctor").result["gpus"] if args.device == "auto" else []
    device = gpus[0]["device"] if gpus else "cpu"
    # PyTorch needs about 45 GB for the larger one.
    on_gpu = ["radeon", "instinct"] if gpus and gpus[0]["memory_mb"] > 60000 else ["radeon"]
    shapes = args.shapes or (on_gpu if gpus else ["small", "large"])
    modes = args.modes or (FP32_MODES if args.fp32 else GPU_MODES if gpus else candidate_modes())
    with tempfile.TemporaryDirectory() as data:
        scoria("prepare", BOOKS, "--out", data)
        for shape in shapes:
            compare(Path(data), shape, device, "fp32" if args.fp32 else "auto", modes, args.rounds, args.steps)


if __name__ == "__main__":
    main()
