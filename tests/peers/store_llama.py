"""Stores a tiny Llama beside the job tests, with the losses, gradients and text that transformers gets from it."""

import json
from pathlib import Path
from unittest import mock

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

FOLDER = Path(__file__).resolve().parents[1] / "interop/torchtitan/llama"
SPECIALS = ["<|endoftext|>", "<|open|>", "<|close|>"]
WORDS = ["the", "tide", "turns", "and", "a", "heron", "waits", "by", "grey", "stones"]
STEPS, ROWS, LENGTH, RATE, PROMPT = 4, 2, 24, 0.01, "the heron"
ADAM = {"betas": (0.9, 0.95), "eps": 1e-8}
YARNS = [
    {"original_max_position_embeddings": 32},
    {"original_max_position_embeddings": 64, "beta_fast": 6, "beta_slow": 0.5, "truncate": False},
    {"original_max_position_embeddings": 32, "mscale": 2.0, "mscale_all_dim": 0.5},
    {"attention_factor": 0.8},
]


def make_tokenizer():
    vocabulary = {token: i for i, token in enumerate([*SPECIALS, *"Ġabcdefghijklmnopqrstuvwxyz", "th", "the"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("t", "h"), ("th", "e")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIALS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|open|>",
        eos_token="<|close|>",
        pad_token="<|close|>",
        chat_template="{% for turn in messages %}<|open|>{{ turn.content }}<|close|>{% endfor %}",
    )


def make_model(vocab):
    """Grouped keys, scaled rotary positions and norms that are not 1, so that each part bears on the loss."""
    rope = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 32}
    config = transformers.LlamaConfig(
        vocab_size=vocab,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        initializer_range=0.3,
        rope_parameters=rope | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        bos_token_id=1,
        eos_token_id=2,
        pad_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model.generation_config = transformers.GenerationConfig(eos_token_id=[2, 0], pad_token_id=2, do_sample=False)
    return model


def score(model, stream):
    """The mean loss of all rows, of which the last is short."""
    rows = torch.tensor(stream).split(LENGTH + 1)
    assert 1 < len(rows[-1]) <= LENGTH
    losses = [
        torch.nn.functional.cross_entropy(model(row[None, :-1]).logits[0], row[1:], reduction="none") for row in rows
    ]
    return torch.cat(losses).mean().item()


def adamw(parameters):
    return torch.optim.AdamW(parameters, lr=RATE, **ADAM, weight_decay=0.1)


def train(model, stream, optimizers=None, after_step=lambda: None):
    """The losses and norms, and the first gradients."""
    optimizers = optimizers or [adamw(model.parameters())]
    losses, norms, gradients = [], [], None
    for batch in torch.tensor(stream[: STEPS * ROWS * (LENGTH + 1)]).view(STEPS, ROWS, -1):
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        model.zero_grad()
        loss.backward()
        gradients = gradients or {name: p.grad.clone() for name, p in model.named_parameters()}
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        # Muon always orthogonalizes in bf16, which would hide a small fault.
        with mock.patch.object(torch, "bfloat16", torch.float32):
            for optimizer in optimizers:
                optimizer.step()
        after_step()
    return {"losses": losses, "grad_norms": norms}, gradients


def saved_model(**changes):
    config = json.loads((FOLDER / "model/config.json").read_text()) | changes
    return transformers.LlamaForCausalLM.from_pretrained(FOLDER / "model", config=transformers.LlamaConfig(**config))


def with_yarn(stream, prompt):
    cases = []
    for scaling in YARNS:
        rope = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0} | scaling
        model = saved_model(rope_parameters=dict(rope))
        drawn = model.generate(torch.tensor([prompt]), max_new_tokens=30)[0, len(prompt) :].tolist()
        cases.append({"rope_parameters": rope, "ids": drawn} | train(model, stream)[0])
    return cases


def with_groups(stream):
    model = saved_model()
    left = dict(model.named_parameters())

    def take(part):
        return [left.pop(name) for name in list(left) if part in name]

    optimizers = [
        torch.optim.Adam(take("norm"), lr=0.03, betas=(0.5, 0.8), eps=1e-3, weight_decay=0.2),
        torch.optim.Muon(take("mlp"), lr=0.05, momentum=0.8, weight_decay=0.5),
        torch.optim.Muon(take("_proj"), lr=RATE, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        adamw(left.values()),
    ]
    return train(model, stream, optimizers)[0]


def with_bf16_moments(stream):
    """PyTorch keeps such moments only on a GPU, where a step uses them before they are rounded."""
    model = saved_model()
    optimizer = adamw(model.parameters())

    def round_moments():
        for state in optimizer.state.values():
            for name in ("exp_avg", "exp_avg_sq"):
                state[name].copy_(state[name].bfloat16())

    return train(model, stream, [optimizer], round_moments)[0]


def main():
    torch.manual_seed(0)
    tokenizer = make_tokenizer()
    prompt, drawn = tokenizer(PROMPT)["input_ids"], []
    # Not every random model comes to an end token.
    while not 3 < len(drawn) < 30:
        model = make_model(len(tokenizer))
        drawn = model.generate(torch.tensor([prompt]), max_new_tokens=30)[0, len(prompt) :].tolist()
    model.save_pretrained(FOLDER / "model")
    tokenizer.save_pretrained(FOLDER / "model")
    texts = [" ".join(WORDS[i] for i in torch.randint(len(WORDS), [7])) for _ in range(10)]
    (FOLDER / "text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    stream = [token for text in texts for token in [1, *tokenizer(text)["input_ids"], 2]]
    expected = {"prompt": PROMPT, "prompt_ids": prompt, "ids": drawn, "tokens": len(stream)}
    penalized = model.generate(torch.tensor([prompt]), max_new_tokens=30, repetition_penalty=1.5)
    expected["penalized_ids"] = penalized[0, len(prompt) :].tolist()
    expected["validation_loss"] = score(model, stream)
    curves, gradients = train(model, stream)
    save_file(gradients, FOLDER / "gradients.safetensors")
    expected |= curves | {"yarn": with_yarn(stream, prompt), "groups": with_groups(stream)}
    expected["bf16_moments"] = with_bf16_moments(stream)
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
