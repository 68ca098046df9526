"""Counts the instructions in the inner loops of a plan's matmuls and convolutions, from their machine code.

Run it inside the toolchain's environment: ./x exec python bench/inner_loops.py --target gfx942 [flags of scoria plan]
For NVIDIA, ptxas and nvdisasm must be on PATH. "other" leaves out the matrix instructions and the waits; "all" nothing.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from peers import scoria

# By the start of a name, AMD's in lower case and NVIDIA's in upper. The first that fits counts.
KINDS = {
    "matrix": ("v_mfma", "v_wmma", "HMMA", "QMMA"),
    "shared": ("ds_", "LDS", "STS"),
    "global": ("global_", "buffer_", "flat_", "scratch_", "LDG.", "LDGSTS", "STG", "LDL", "STL"),
    "wait": ("s_wait", "s_nop", "s_delay", "s_barrier", "s_clause", "BAR", "DEPBAR", "LDGDEPBAR", "NOP"),
    "scalar": ("s_", "U", "BRA", "CALL"),
    "vector": ("",),
}


@dataclass
class Instruction:
    address: int
    name: str
    target: int | None  # Of a branch.

    @property
    def kind(self) -> str:
        return next(kind for kind, prefixes in KINDS.items() if self.name.startswith(prefixes))


def amd_code(file: Path, symbol: str) -> list[Instruction]:
    command = ["llvm-objdump", f"--disassemble-symbols={symbol}", str(file)]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = re.findall(r"^\t(\w+).*// ([0-9A-F]+):(?:.*<\w+\+0x([0-9a-f]+)>)?", text, re.MULTILINE)
    start = int(lines[0][1], 16)
    return [Instruction(int(at, 16), name, start + int(to, 16) if to else None) for name, at, to in lines]


@cache
def sass_of(ptx: Path, target: str) -> str:
    for tool in ("ptxas", "nvdisasm"):
        if shutil.which(tool) is None:
            raise SystemExit(f"{tool} is not on PATH; it comes with the CUDA toolkit")
    cubin = ptx.with_suffix(".cubin")
    subprocess.run(["ptxas", "--gpu-name", target, "--output-file", str(cubin), str(ptx)], check=True)
    return subprocess.run(["nvdisasm", "--print-code", str(cubin)], capture_output=True, text=True, check=True).stdout


def nvidia_code(file: Path, symbol: str, target: str) -> list[Instruction]:
    text = sass_of(file, target).split(f"\n.text.{symbol}:")[1].split(".section")[0]
    labels = {
        name: int(at, 16) for name, at in re.findall(r"^(\.L\w+):(?=(?:\s+\.L\w+:)*\s+/\*(\w+)\*/)", text, re.MULTILINE)
    }
    lines = re.findall(r"^\s+/\*(\w+)\*/\s+(?:@\S+ +)?([\w.]+)(?:.*`\((\.L\w+)\))?", text, re.MULTILINE)
    return [
        Instruction(int(at, 16), name, labels[to] if to and name.startswith("BRA") else None) for at, name, to in lines
    ]


def usual_pass(loop: list[Instruction]) -> Counter[str]:
    """Leaves out what a forward branch skips if that has no matrix or memory instruction."""
    counts: Counter[str] = Counter()
    resume = 0
    for step in loop:
        if step.address < resume:
            continue
        counts[step.kind] += 1
        if step.target is not None and step.target > step.address:
            skipped = [other for other in loop if step.address < other.address < step.target]
            is_needed = (
                other.kind in ("matrix", "global") or re.search("barrier|^BAR", other.name) for other in skipped
            )
            if not any(is_needed):
                resume = step.target
    return counts


def inner_loops(code: list[Instruction]) -> list[Counter[str]]:
    spans: list[list[int]] = []
    for first, last in sorted((i.target, i.address) for i in code if i.target is not None and i.target <= i.address):
        if spans and first <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], last)
        else:
            spans.append([first, last])
    loops = [usual_pass([step for step in code if first <= step.address <= last]) for first, last in spans]
    return [counts for counts in loops if counts["matrix"] > 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--least-share", type=float, default=0.005, help="of a step's FLOPs, for a kernel to be listed")
    args, plan_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        plan = scoria("plan", *plan_flags, "--emit", folder).result
        kernels, target = plan["kernel_list"], plan["target"]
        all_flops = sum(kernel["flops"] for kernel in kernels)
        print(" ".join(f"{kind:>6}" for kind in KINDS), "vector/matrix other/matrix all/matrix registers kernel")
        for kernel in kernels:
            # The usual side of attention's branches cannot be told from the code, and wgmma runs beside its loop.
            if kernel["flops"] < args.least_share * all_flops or re.search("^attention|wgmma", kernel["name"]):
                continue
            file, symbol = Path(folder, kernel["file"]), kernel["symbol"]
            code = amd_code(file, symbol) if target.startswith("gfx") else nvidia_code(file, symbol, target)
            for counts in inner_loops(code):
                other = counts.total() - counts["matrix"] - counts["wait"]
                print(
                    " ".join(f"{counts[kind]:6}" for kind in KINDS),
                    f"{counts['vector'] / counts['matrix']:13.2f} {other / counts['matrix']:12.2f}",
                    f"{counts.total() / counts['matrix']:10.2f}",
                    f"{kernel['registers']:9} {kernel['name']}",
                )


if __name__ == "__main__":
    main()
