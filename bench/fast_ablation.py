"""What each technique of the fast recipe gains: val_bpb at equal time, with that one left out."""

import argparse
import tempfile
from statistics import mean

from peers import BOOKS, scoria, train

# The recipe leaves these two out, until a search finds that they gain.
TURNED_ON = {"smear_channels": 16, "averaged_share": 0.03}
LEFT_OUT: dict[str, dict[str, float]] = {
    "Nothing": {},
    "Sampled softmax": {"negatives": 0},
    "N-gram tables": {"bigram_bits": 0, "trigram_bits": 0},
    "Value tables": {"value_tables": 0},
    "Growth": {"growth_until": 0},
    "Short windows": {"short_window": 512},
    "Narrow keys": {"key_size": 128},
    "Key offset": {"key_offset": 0},
    "Smear gate": {"smear_channels": 0},
    "Averaged weights": {"averaged_share": 0},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seeds", type=int, default=4)
    args = parser.parse_args()
    scores: dict[str, list[float]] = {name: [] for name in LEFT_OUT}
    with tempfile.TemporaryDirectory() as data:
        scoria("prepare", BOOKS, "--out", data)
        flags = ["--data", data, "--device", "cpu", "--time-budget", args.seconds, "--eval-tokens", 131072]
        # Seed by seed, so that a machine's drift falls on all sides.
        for seed in range(1, args.seeds + 1):
            for name, settings in LEFT_OUT.items():
                words = [f"{key}={value}" for key, value in (TURNED_ON | settings).items()]
                run = train("fast", *flags, "--seed", seed, "--set", *words)
                scores[name].append(run.result["val_bpb"])
                print(f"{name}, seed {seed}: {scores[name][-1]:.4f}", flush=True)
    for name, values in scores.items():
        losses = [value - whole for value, whole in zip(values, scores["Nothing"], strict=True)]
        print(f"{name}: {mean(values):.4f}, {mean(losses):+.4f} ({min(losses):+.4f} to {max(losses):+.4f})")


if __name__ == "__main__":
    main()
