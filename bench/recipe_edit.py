"""What an edit costs: the wait for the first step, and the FLOP rate of a GPT changed to SwiGLU and LayerNorm."""

import re
import tempfile
from pathlib import Path
from statistics import median

from peers import BOOKS, ROOT, Measured, scoria, train

# At 8/3 the width, three matrices hold about as many weights as the stock two.
SWIGLU = """const int hidden = (8 * width() / 3 + 63) / 64 * 64;
  x = silu(linear(s / "up", x, hidden)) * linear(s / "linear", x, hidden);"""


def edited_recipe() -> str:
    text = (ROOT / "recipes/gpt.cpp").read_text()
    text, mlps = re.subn(r"x = square\(relu\(.*", SWIGLU, text)
    text, norms = re.subn(r"(attend|mlp)\(block, rms_norm\(x\)", r'\1(block, layer_norm(block / "\1_norm", x)', text)
    assert (mlps, norms) == (1, 2)
    return text.replace('"head", rms_norm(x)', '"head", layer_norm(s / "norm", x)')


def flop_rate(run: Measured) -> float:
    result = run.result
    return float(result["flops_per_token"] * result["total_batch_size"] / median(result["step_seconds"][1:]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "edited.cpp")
        recipe.write_text(edited_recipe())
        scoria("prepare", BOOKS, "--out", folder)
        flags = ["--data", folder, "--eval-tokens", 1, "--set", "depth=4"]
        cases: dict[str, list[object]] = {
            "empty cache": [],
            "warm cache": [],
            "new learning rate": ["--set", "matrix_lr=0.013"],
            "edited network": [recipe],
            "edited network again": [recipe],
        }
        # With no step to take, the whole command is the wait, and a little more.
        for name, more in cases.items():
            run = train(*more, *flags, "--stop-after", 0, environment={"SCORIA_HOME": folder})
            print(f"{name}: {run.seconds:.2f} s, {run.result['kernels_compiled']} kernels compiled")
        flags += ["--steps", 5]
        ratios = sorted(flop_rate(train(recipe, *flags)) / flop_rate(train(*flags)) for _ in range(7))
        print(f"FLOP rate against the stock recipe: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
