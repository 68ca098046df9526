"""Trains transformers' Qwen3 mixture of experts on random tokens, and prints each step's seconds."""

import argparse
import json
import time
from typing import Any

import torch
import transformers
from torch.nn.functional import linear, silu


class SortedExperts(torch.nn.Module):
    """One sort and a product for each run of rows. With a tensor for each expert, no gradient has to be stacked."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.first = torch.nn.ParameterList(weight.clone() for weight in stock.gate_up_proj.detach())
        self.second = torch.nn.ParameterList(weight.clone() for weight in stock.down_proj.detach())

    @torch.compiler.disable(recursive=False)
    def forward(self, x: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        order = chosen.flatten().argsort(stable=True)
        counts = chosen.flatten().bincount(minlength=len(self.first)).tolist()
        tokens = order // chosen.size(1)
        runs = zip(x.index_select(0, tokens).split(counts), weights.flatten()[order, None].split(counts), strict=True)
        results = [expert(rows, share, self.first[i], self.second[i]) for i, (rows, share) in enumerate(runs)]
        return torch.zeros_like(x).index_add(0, tokens, torch.cat(results))


def expert(rows: torch.Tensor, share: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    gate, up = linear(rows, first).chunk(2, -1)
    return linear(silu(gate) * up * share, second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="Hugging Face's config.json")
    parser.add_argument("mode", help="eager, grouped_mm or sorted, perhaps followed by -compiled")
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--seq-len", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    args = parser.parse_args()
    kind = args.mode.removesuffix("-compiled")
    config = transformers.AutoConfig.from_pretrained(args.config, use_cache=False)
    model: Any = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation="eager" if kind == "sorted" else kind
    )
    for layer in model.model.layers if kind == "sorted" else []:
        layer.mlp.experts = SortedExperts(layer.mlp.experts)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)

    def loss_of(batch: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())

    run = loss_of if kind == args.mode else torch.compile(loss_of)
    seconds = []
    for batch in torch.randint(config.vocab_size, (args.steps, args.rows, args.seq_len + 1)):
        start = time.perf_counter()
        run(batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"step_seconds": seconds, "version": torch.__version__}))


if __name__ == "__main__":
    main()
