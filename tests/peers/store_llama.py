"""Stores a tiny Llama beside the job tests, with the losses, gradients and text that transformers gets from it."""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

FOLDER = Path(__file__).resolve().parents[1] / "pretrain/llama"
SPECIALS = ["<|endoftext|>", "<|open|>", "<|close|>"]
WORDS = ["the", "tide", "turns", "and", "a", "heron", "waits", "by", "grey", "stones"]
STEPS, ROWS, LENGTH, RATE, PROMPT = 4, 2, 24, 0.01, "the heron"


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


def train(model, stream):
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, betas=(0.9, 0.95), eps=1e-8, weight_decay=0.1)
    losses, norms = [], []
    for batch in torch.tensor(stream[: STEPS * ROWS * (LENGTH + 1)]).view(STEPS, ROWS, -1):
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        if not losses:
            save_file({name: p.grad for name, p in model.named_parameters()}, FOLDER / "gradients.safetensors")
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
    return {"losses": losses, "grad_norms": norms}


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
    expected |= {"validation_loss": score(model, stream)} | train(model, stream)
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
