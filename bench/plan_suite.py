"""Plans every full-size bench of the stock suite for a GPU. Fails if one does not fit, or spills a register."""

import argparse
import json
import subprocess
import sys
from typing import Any

from peers import SCORIA


def scoria_bench(*arguments: str) -> Any:
    command = [SCORIA, "bench", *arguments, "--size", "full", "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx942")
    parser.add_argument("--memory", default="256", help="a GPU's GB")
    parser.add_argument("--ngpu", default="8")
    args = parser.parse_args()
    faulty = []
    print("bench\tbatch\tpeak_memory_mb\tkernels\tspills\tscratch_bytes")
    for name, bench in sorted(scoria_bench("run", "--list")["benches"].items()):
        if bench["definition"] == "collectives":  # It has no kernels of its own.
            continue
        machine = ["--plan", args.target, "--memory", args.memory]
        if bench["plan"] == "njobs":
            machine += ["--ngpu", args.ngpu]
        plan = scoria_bench("workload", bench["definition"], *bench["argv"], *machine)
        figures = [round(plan[key]) for key in ("batch_size", "peak_memory_mb", "kernels", "spills", "scratch_bytes")]
        print(name, *figures, sep="\t", flush=True)
        if not plan["fits"] or plan["spills"] or plan["scratch_bytes"]:
            faulty.append(name)
    if faulty:
        sys.exit(f"too large, or with spills: {', '.join(faulty)}")


if __name__ == "__main__":
    main()
