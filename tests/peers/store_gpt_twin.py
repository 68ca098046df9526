"""Trains a tiny GPT in PyTorch, in fp64, and stores in tests/tasks/text/twin what a test holds the stock recipe to."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

import reference_gpt as gpt
import torch
from peers import Corpus, scoria
from safetensors.torch import save_file
from torch_gpt import batches

FOLDER = Path(__file__).resolve().parents[1] / "train/twin"
SHAPE = gpt.Shape(depth=2, vocab=260, seq=16, aspect=16, head=16, kv_heads=1)
ROWS, STEPS = 4, 6
WORDS = ["ash", "basalt", "cone", "crater", "dyke", "flow", "lava", "magma", "pumice", "tuff", "vent"]


def main():
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    lines = [" ".join(WORDS[i] for i in torch.randint(len(WORDS), [1 + line % 4])) for line in range(60)]
    (FOLDER / "text.jsonl").write_text("".join(json.dumps({"text": line}) + "\n" for line in lines))
    with tempfile.TemporaryDirectory() as folder:
        scoria("prepare", FOLDER / "text.jsonl", "--vocab-size", SHAPE.vocab, "--out", folder)
        data = batches(Corpus(Path(folder)), 0, ROWS, SHAPE.seq)
        fed = [next(data) for _ in range(STEPS)]
    # The recipe starts some weights at zero, which would hide the gradients behind them.
    start = {
        name: (weight.detach() + 0.1 * torch.randn(weight.shape)).bfloat16()
        for name, weight in gpt.init_params(SHAPE, exact=True).items()
    }
    save_file(start, FOLDER / "start.safetensors")
    weights = {name: weight.double().requires_grad_() for name, weight in start.items()}
    model, optimizer = gpt.Model(SHAPE, weights), gpt.Optimizer(SHAPE, weights, exact=True)
    losses = []
    for step, (tokens, targets) in enumerate(fed):
        loss = model.loss(tokens, targets)
        loss.backward()
        if step == 0:
            save_file({name: weight.grad.float() for name, weight in weights.items()}, FOLDER / "gradients.safetensors")
        losses.append(loss.item())
        optimizer.step(step / STEPS)
    (FOLDER / "losses.json").write_text(json.dumps(losses) + "\n")


if __name__ == "__main__":
    main()
