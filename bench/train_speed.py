"""Tokens a second and peak memory against the fastest of PyTorch's modes and JAX, as medians of interleaved runs."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from peers import BOOKS, ROOT, Measured, measure, scoria, train

# Depth, context, batch, tokens in a step.
SHAPES = {
    "tiny": (2, 64, 2, 256),
    "default": (2, 512, 8, 4096),
    "small": (4, 512, 8, 4096),
    "large": (6, 2048, 4, 8192),
    "radeon": (6, 2048, 16, 2**19),
    "instinct": (8, 2048, 128, 2**19),
}
GPU_MODES = ["eager-bf16", "compiled-bf16", "flex-bf16"]
CPU_STYLES = ["eager", "compiled", "autotuned", "jax"]
FP32_MODES = [f"{style}-fp32" for style in CPU_STYLES]
WARM_UP = 2
# glibc then keeps freed memory and backs it with huge pages, which spares PyTorch most page faults.
TUNED_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0xffffffffff:glibc.malloc.hugetlb=1"
}
# Holds both sides to AVX2: Scoria, then PyTorch's own kernels and compiler, oneDNN, MKL and XLA.
AVX2 = {
    "SCORIA_CPU_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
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
    return [*FP32_MODES, *(f"{style}-bf16" for style in CPU_STYLES)]


def step_seconds(run: Measured) -> float:
    return float(median(run.result["step_seconds"][WARM_UP:]))


def compare(
    data: Path, shape: str, device: str, precisions: list[str], modes: list[str], rounds: int, steps: int
) -> None:
    depth, seq, batch, total = SHAPES[shape]
    sizes = ["--data", data, "--seq-len", seq, "--batch-size", batch, "--total-batch-size", total]
    sizes += ["--steps", WARM_UP + steps]

    def ours(precision: str) -> Measured:
        return train(
            *sizes, "--set", f"depth={depth}", "--eval-tokens", seq, "--device", device, "--precision", precision
        )

    def theirs(mode: str) -> Measured:
        style, precision = mode.split("-")
        script = ROOT / "bench" / ("jax_gpt.py" if style == "jax" else "torch_gpt.py")
        command = [sys.executable, script, *sizes, "--depth", depth, "--precision", precision]
        if style != "jax":
            command += ["--device", "cpu" if device == "cpu" else "cuda", "--mode", style]
        return measure(command, TUNED_MALLOC)

    def rate(run: Measured) -> float:
        return total / step_seconds(run)

    def megabytes(run: Measured) -> float:
        return run.peak_rss_mb if device == "cpu" else float(run.result["peak_vram_mb"])

    print(f"depth {depth}, context {seq}, batch {batch}", flush=True)
    trials = {}
    for mode in modes:
        try:
            trials[mode] = theirs(mode)
            print(f"  {mode}, {trials[mode].result['version']}: {rate(trials[mode]):,.0f} tokens/s", flush=True)
        except RuntimeError as error:
            print(f"  {mode} failed: {str(error).strip().splitlines()[-1]}")
    if not trials:
        sys.exit("no peer ran, so there is nothing to compare with")
    fastest = max(trials, key=lambda mode: rate(trials[mode]))
    turns = [({precision: ours(precision) for precision in precisions}, theirs(fastest)) for _ in range(rounds)]
    peers = [peer for _, peer in turns]
    print(f"  {fastest}: {median(map(rate, peers)):,.0f} tokens/s, {median(map(megabytes, peers)):,.0f} MB")
    for precision in precisions:
        runs = [own[precision] for own, _ in turns]
        first, tokens = runs[0].result, median(map(rate, runs))
        peak = max(run.result["peak_flops"] for run in runs)
        ratios = sorted(rate(a) / rate(b) for a, b in zip(runs, peers, strict=True))
        print(
            f"  Scoria {first['precision']} on {first['conditions']['device']}: {tokens:,.0f} tokens/s,"
            f" {100 * tokens * first['flops_per_token'] / peak:.0f}% of {peak / 1e9:.0f} GFLOP/s,"
            f" {median(map(megabytes, runs)):,.0f} MB;"
            f" speed ratio {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="default: those that suit the device")
    parser.add_argument("--device", choices=["auto", "cpu"], default="auto", help="auto is the first GPU, if any")
    parser.add_argument("--modes", nargs="+", help="such as eager-fp32, autotuned-bf16 or jax-fp32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=6, help="timed steps in a run")
    parser.add_argument("--busy", type=int, default=0, help="processes that spin beside both sides")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--fp32", action="store_true", help="hold both sides to fp32")
    args = parser.parse_args()
    if args.avx2:
        os.environ.update(AVX2)
    gpus = scoria("doctor").result["gpus"] if args.device == "auto" else []
    device = gpus[0]["device"] if gpus else "cpu"
    # PyTorch needs about 45 GB for the larger one.
    on_gpu = ["radeon", "instinct"] if gpus and gpus[0]["memory_mb"] > 60000 else ["radeon"]
    shapes = args.shapes or (on_gpu if gpus else ["default", "small", "large"])
    precisions = ["fp32"] if args.fp32 else ["auto"] if gpus else ["fp32", "auto"]
    modes = args.modes or (FP32_MODES if args.fp32 else GPU_MODES if gpus else candidate_modes())
    with tempfile.TemporaryDirectory() as data, contextlib.ExitStack() as spinners:
        scoria("prepare", BOOKS, "--out", data)
        for _ in range(args.busy):
            spinner = spinners.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            spinners.callback(spinner.kill)
        for shape in shapes:
            compare(Path(data), shape, device, precisions, modes, args.rounds, args.steps)


if __name__ == "__main__":
    main()
