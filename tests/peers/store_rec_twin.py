"""Trains a tiny DeepFM in PyTorch, in fp64, and stores beside the rec tests what one of them holds Scoria's to."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parents[1] / "rec/twin"
ROWS, BATCH, EPOCHS, RATE = 18, 4, 4, 0.01
SLOTS, DENSE, IDS, WIDTH, HIDDEN = 3, 2, 24, 3, 5
SHAPES = {
    "first_order": (IDS, 1),
    "dense_first_order": (DENSE,),
    "embedding": (IDS, WIDTH),
    "dense_embedding": (DENSE, WIDTH),
    "mlp.0": (HIDDEN, (SLOTS + DENSE) * WIDTH),
    "mlp.0.bias": (HIDDEN,),
    "out": (1, HIDDEN),
    "out.bias": (1,),
}
CONFIG = f"""runner:
  model: deepfm
  train_data_dir: rows.txt
  model_init_path: twin/start.safetensors
  train_batch_size: {BATCH}
  epochs: {EPOCHS}
hyper_parameters:
  optimizer: {{learning_rate: {RATE}}}
  sparse_inputs_slots: {SLOTS + 1}
  dense_input_dim: {DENSE}
  sparse_feature_number: {IDS}
  sparse_feature_dim: {WIDTH}
  fc_sizes: [{HIDDEN}]
"""


def loss_of(weights, ids, dense, labels):
    # Id 0 is padding.
    own, vectors = (weights[name][ids] * (ids > 0)[..., None] for name in ("first_order", "embedding"))
    fields = torch.cat([vectors, dense[..., None] * weights["dense_embedding"]], 1)
    pairs = (fields @ fields.mT).triu(1).sum((1, 2))
    hidden = F.linear(fields.flatten(1), weights["mlp.0"], weights["mlp.0.bias"]).relu()
    deep = F.linear(hidden, weights["out"], weights["out.bias"])[:, 0]
    p = (own.sum((1, 2)) + dense @ weights["dense_first_order"] + pairs + deep).sigmoid()
    # PaddlePaddle's log_loss has this epsilon.
    return -(labels * (p + 1e-4).log() + (1 - labels) * (1 - p + 1e-4).log()).mean()


def store(name, tensors):
    save_file({key: value.detach().float() for key, value in tensors.items()}, FOLDER / f"{name}.safetensors")


def main():
    torch.manual_seed(0)
    ids, dense = torch.randint(IDS, (ROWS, SLOTS)), torch.randint(-8, 9, (ROWS, DENSE)).double() / 8
    ids[0, 0], ids[1, 1] = 0, ids[2, 1]  # The first batch has padding, and an id twice.
    labels = torch.randint(2, (ROWS,))
    weights = {name: (0.3 * torch.randn(shape)).double().requires_grad_() for name, shape in SHAPES.items()}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "config.yaml").write_text(CONFIG)
    with (FOLDER / "rows.txt").open("w") as file:
        for label, values, slots in zip(labels.tolist(), dense.tolist(), ids.tolist(), strict=True):
            words = [f"dense_feature:{value}" for value in values] + [f"{i}:{v}" for i, v in enumerate(slots, 1)]
            print(f"click:{label}", *words, file=file)
    store("start", weights)

    optimizer, losses = torch.optim.Adam(weights.values(), RATE), []
    for batch in list(zip(ids.split(BATCH), dense.split(BATCH), labels.split(BATCH), strict=True)) * EPOCHS:
        optimizer.zero_grad()
        (loss := loss_of(weights, *batch)).backward()
        if not losses:
            store("gradients", {name: weight.grad for name, weight in weights.items()})
        optimizer.step()
        losses.append(round(loss.item(), 8))
    store("trained", weights)
    (FOLDER / "losses.json").write_text(json.dumps(losses) + "\n")


if __name__ == "__main__":
    main()
