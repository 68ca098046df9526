"""The PyTorch ports of some workloads, sized by what `scoria bench workload --describe` prints, and their rates."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import transformers

Described = dict[str, Any]
Step = Callable[[], None]
WARM_UP = 2
# A precision is not compiled if it runs this much slower than the other without. Compiling takes most of the time.
HOPELESS_SLOWDOWN = 1.5


def sizes_of(described: Described) -> argparse.Namespace:
    return argparse.Namespace(**{name: json.loads(text) for name, text in described["hyperparameters"].items()})


def resnet(described: Described) -> Any:
    shapes = described["shapes"]
    last = "resnet.encoder.stages.{}.layers.{}.layer.2.normalization.weight"
    depths = [depth for stage in range(4) if (depth := sum(last.format(stage, i) in shapes for i in range(64)))]
    config = transformers.ResNetConfig(
        embedding_size=shapes["resnet.embedder.embedder.normalization.weight"][0],
        hidden_sizes=[shapes[last.format(stage, 0)][0] for stage in range(len(depths))],
        depths=depths,
        num_labels=shapes["classifier.1.bias"][0],
    )
    return transformers.ResNetForImageClassification(config)


def bert(described: Described) -> Any:
    s = sizes_of(described)
    config = transformers.BertConfig(
        vocab_size=s.vocab,
        hidden_size=s.dim,
        num_hidden_layers=s.layers,
        num_attention_heads=s.heads,
        intermediate_size=4 * s.dim,
        hidden_dropout_prob=s.dropout,
        attention_probs_dropout_prob=s.dropout,
    )
    return transformers.BertForMaskedLM(config)


def t5(described: Described) -> Any:
    s = sizes_of(described)
    config = transformers.T5Config(
        vocab_size=s.vocab,
        d_model=s.dim,
        d_kv=s.dim // s.heads,
        d_ff=4 * s.dim,
        num_layers=s.layers,
        num_heads=s.heads,
        dropout_rate=s.dropout,
        decoder_start_token_id=0,
        use_cache=False,
    )
    return transformers.T5ForConditionalGeneration(config)


def whisper(described: Described) -> Any:
    s = sizes_of(described)
    config = transformers.WhisperConfig(
        d_model=s.dim,
        encoder_layers=s.layers,
        encoder_attention_heads=s.heads,
        encoder_ffn_dim=4 * s.dim,
        num_mel_bins=s.bands,
        max_source_positions=s.frames // 2,
    )
    return transformers.WhisperForAudioClassification(config)


def generate(described: Described) -> Any:
    s = sizes_of(described)
    config = transformers.LlamaConfig(
        vocab_size=s.vocab,
        hidden_size=s.dim,
        intermediate_size=s.hidden_dim,
        num_hidden_layers=s.layers,
        num_attention_heads=s.heads,
        num_key_value_heads=s.kv_heads,
    )
    return transformers.LlamaForCausalLM(config).eval()


MODELS = {model.__name__: model for model in (resnet, bert, t5, whisper, generate)}


def training_step(model: Any, described: Described, compiles: bool, bf16: bool) -> Step:
    shapes, rate = described["inputs"], sizes_of(described).lr
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimizer: Any
    if "images" in shapes:
        model.to(memory_format=torch.channels_last)
        batch = {"pixel_values": torch.randn(shapes["images"]).permute(0, 3, 1, 2)}
        optimizer = torch.optim.SGD(parameters, rate, fused=True)
    else:
        batch = {"input_features": torch.randn(shapes["input_features"])} if "input_features" in shapes else {}
        optimizer = torch.optim.Adam(parameters, rate, fused=True)
    classes = model.config.num_labels if batch else model.config.vocab_size
    batch |= {name: torch.randint(classes, shapes[name]) for name in ("input_ids", "labels") if name in shapes}

    def loss() -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            return model(**batch).loss

    forward = torch.compile(loss, dynamic=False) if compiles else loss

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    return step


def generation_step(model: Any, described: Described, compiles: bool, bf16: bool) -> Step:
    s = sizes_of(described)
    model.to(torch.bfloat16 if bf16 else torch.float32)  # Autocast would read the wide weights for each token.
    prompt = torch.randint(s.vocab, described["inputs"]["prompt"])
    static = transformers.StaticCache(config=model.config, max_cache_len=s.length)

    def next_token(tokens: Any, positions: Any, cache: Any) -> Any:
        logits = model(tokens, position_ids=positions, past_key_values=cache, logits_to_keep=1).logits[:, -1]
        best, ids = logits.float().topk(s.top_k)
        return ids.gather(1, torch.multinomial(best.softmax(-1), 1))

    forward = torch.compile(next_token, dynamic=False) if compiles else next_token

    @torch.no_grad()
    def step() -> None:
        static.reset()
        cache = static if compiles else transformers.DynamicCache(config=model.config)
        token = next_token(prompt, torch.arange(s.prompt)[None], cache)
        for position in range(s.prompt, s.length - 1):
            token = forward(token, torch.tensor([[position]]), cache)

    return step


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=MODELS)
    parser.add_argument("described", type=argparse.FileType())
    parser.add_argument("--modes", nargs="+", required=True, help="such as eager-fp32 or compiled-bf16")
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    described = json.load(args.described)
    model = MODELS[args.workload](described)
    if (count := sum(p.numel() for p in model.parameters())) != described["parameters"]:
        sys.exit(f"the port has {count:,} parameters, and the workload {described['parameters']:,}")
    make_step = generation_step if args.workload == "generate" else training_step
    rates: dict[str, float] = {}
    for mode in args.modes:
        style, precision = mode.split("-")
        best_eager = max((rate for other, rate in rates.items() if other.startswith("eager")), default=0)
        if style == "compiled" and HOPELESS_SLOWDOWN * rates.get(f"eager-{precision}", best_eager) < best_eager:
            continue
        torch.compiler.reset()
        step = make_step(model, described, style == "compiled", precision == "bf16")
        rates[mode] = described["items"] / median([seconds_of(step) for _ in range(WARM_UP + args.steps)][WARM_UP:])
    print(json.dumps({"version": torch.__version__, "rates": rates}))


if __name__ == "__main__":
    main()
