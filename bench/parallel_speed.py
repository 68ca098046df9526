"""The debug Llama on two CPU ranks of one thread, against one rank and against PyTorch's FSDP2, in interleaved runs."""

import argparse
import sys
import tempfile
from statistics import mean, median

from peers import ROOT, measure, scoria
from train_speed import TUNED_MALLOC


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=4, help="rows on each rank")
    parser.add_argument("--steps", type=int, default=4, help="timed steps in a run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--modes", nargs="+", default=["eager", "compiled"])
    args = parser.parse_args()
    parameters = set()

    def ours(ranks: int) -> float:
        flags = ["--training.seq_len", args.seq_len, "--training.local_batch_size", args.batch_size]
        flags += ["--training.steps", 1 + args.steps, "--activation_checkpoint.mode", "none"]
        flags += ["--device", "cpu", "--precision", "fp32", "--threads", 1, "--ngpu", ranks]
        with tempfile.TemporaryDirectory() as out:
            result = scoria("train", ROOT / "suites/debug.job.toml", *flags, "--out", out).result
        parameters.add(result["parameters"])
        return float(result["tokens_per_second"])

    def theirs(mode: str) -> float:
        command: list[object] = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr",
            "127.0.0.1",
        ]
        command += ["--nproc-per-node", 2, ROOT / "bench/torch_fsdp.py", "--mode", mode, "--steps", 2 + args.steps]
        command += ["--seq-len", args.seq_len, "--batch-size", args.batch_size]
        result = measure(command, TUNED_MALLOC | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}).result
        parameters.add(result["parameters"])
        return float(2 * args.batch_size * args.seq_len / mean(result["step_seconds"][2:]))

    trials = {mode: theirs(mode) for mode in args.modes}
    print(", ".join(f"PyTorch {mode}: {rate:,.0f} tokens/s" for mode, rate in trials.items()), flush=True)
    fastest = max(trials, key=lambda mode: trials[mode])
    one, two, peer = zip(*[(ours(1), ours(2), theirs(fastest)) for _ in range(args.rounds)], strict=True)
    if len(parameters) != 1:
        sys.exit(f"the models differ: {parameters} parameters")
    print(f"tokens/s: one rank {median(one):,.0f}, two {median(two):,.0f}, PyTorch {fastest} {median(peer):,.0f}")
    for name, rates in (("one rank", one), ("PyTorch's FSDP2", peer)):
        ratios = sorted(a / b for a, b in zip(two, rates, strict=True))
        print(f"two ranks against {name}: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
