"""The peer of finetune_speed.py. Its rows have no mask between samples, which only makes them faster."""

import argparse
import json
import time
from typing import Any

import peft
import torch
import transformers


def tune(model: Any, options: argparse.Namespace) -> dict[str, Any]:
    if options.task == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    trained = [p for p in model.train().parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 2e-5, weight_decay=0, fused=True)
    forward = torch.compile(model) if options.mode == "compiled" else model
    seconds = []
    for _ in range(options.steps):
        tokens = torch.randint(model.config.vocab_size, (options.rows, options.seq_len))
        start = time.perf_counter()
        forward(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return {"step_seconds": seconds}


def generate(model: Any, options: argparse.Namespace) -> dict[str, Any]:
    tokens = torch.randint(model.config.vocab_size, (1, options.seq_len))
    if options.mode == "compiled":
        model.forward = torch.compile(model.forward, dynamic=True)

    def fastest(count: int) -> float:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            model.generate(tokens, do_sample=False, min_new_tokens=count, max_new_tokens=count)
            times.append(time.perf_counter() - start)
        return min(times)

    whole, reading = fastest(options.steps + 1), fastest(1)
    return {"reading": reading, "token": (whole - reading) / options.steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "task", "mode"):
        parser.add_argument(name)
    for name in ("--rows", "--seq-len", "--steps"):
        parser.add_argument(name, type=int)
    options = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    print(json.dumps((generate if options.task == "generate" else tune)(model, options)))


if __name__ == "__main__":
    main()
