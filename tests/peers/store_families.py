"""Stores a tiny Qwen2, Mistral, Gemma 3 and GPT-2 beside the job tests, with what transformers and peft compute.

With the program's path as an argument, it stores nothing, and checks that they load Scoria's exports.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from store_llama import FOLDER as LLAMA
from store_llama import PROMPT, STEPS, adamw
from store_mixtures import BOS, COMMON, EOS, GROUPED, check_export, load, plain_loss, shaken, train
from torch.nn.functional import cross_entropy

FOLDER = LLAMA.parent / "families"
DENSE = COMMON | GROUPED | {"intermediate_size": 24}
CONFIGS = {
    "qwen2": lambda **common: transformers.Qwen2Config(**common | DENSE, tie_word_embeddings=True),
    "mistral": lambda **common: transformers.MistralConfig(**common | DENSE, sliding_window=5),
    "gemma3": lambda **common: transformers.Gemma3TextConfig(
        **common | DENSE,
        sliding_window=5,
        layer_types=["sliding_attention", "full_attention"],
        query_pre_attn_scalar=12,
        final_logit_softcapping=4.0,
        rope_parameters={
            "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            "full_attention": {"rope_type": "linear", "rope_theta": 300.0, "factor": 8.0},
        },
    ),
    "gpt2": lambda **common: transformers.GPT2Config(
        **common, n_embd=16, n_layer=2, n_head=4, n_positions=64, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0
    ),
}
TEMPLATE = (
    "{% for m in messages %}{{ bos_token + m.role[0] + ':' }}{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content + eos_token }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}a:{% endif %}"
)
CHATS = [["the tide", "turns", "by", "grey"], ["stones", "by the tide"], ["by", "the"]]


def chat_losses(model, tokenizer, conversations):
    """Each step has all of the conversations, each of which runs by itself."""
    samples = [
        tokenizer.apply_chat_template(messages, chat_template=TEMPLATE, return_assistant_tokens_mask=True)
        for messages in conversations
    ]
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer, losses = adamw(trained), []
    for _ in range(STEPS):
        logits, targets = [], []
        for sample in samples:
            ids, learnt = torch.tensor(sample["input_ids"]), torch.tensor(sample["assistant_masks"][1:]).bool()
            logits.append(model(ids[None]).logits[0, :-1][learnt])
            targets.append(ids[1:][learnt])
        optimizer.zero_grad()
        (loss := cross_entropy(torch.cat(logits), torch.cat(targets))).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def store(family, tokenizer, stream, conversations):
    folder = FOLDER / family
    config = CONFIGS[family](vocab_size=len(tokenizer), bos_token_id=BOS, eos_token_id=EOS)
    shaken(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    model = load(folder)
    ids = torch.tensor([tokenizer(PROMPT)["input_ids"]])
    said = model.generate(ids, do_sample=False, max_new_tokens=8, output_logits=True, return_dict_in_generate=True)
    expected = {"ids": said.sequences[0, ids.size(1) :].tolist(), "last_logits": said.logits[-1][0].tolist()}
    expected |= train(model, plain_loss(model), stream)[0]
    expected["chat"] = chat_losses(load(folder), tokenizer, conversations)
    lora = peft.LoraConfig(r=2, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(load(folder), lora)
    adapters = {name.removeprefix("base_model.model."): x for name, x in peft.get_peft_model_state_dict(model).items()}
    save_file(adapters, FOLDER / f"{family}.adapters.safetensors")
    return expected | {"lora": chat_losses(model, tokenizer, conversations)}


def check_exports(program):
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for family in CONFIGS:
            start = ["--model.flavor", FOLDER / family, "--checkpoint.initial_load_in_hf"]
            start += ["--model.hf_assets_path", LLAMA / "model", "--optimizer.lr", "0.05", "--lora.rank", "2"]
            check_export(program, work, family, *start)
            subprocess.run([program, "export", work / family, "--format", "peft"], check=True, capture_output=True)
            adapted = peft.AutoPeftModelForCausalLM.from_pretrained(work / family / "adapter").merge_and_unload()
            merged = load_file(work / f"{family}-model/model.safetensors")
            error = max((adapted.state_dict()[name] - tensor).abs().max() for name, tensor in merged.items())
            print(f"{family}: peft merges its adapters to within {error:.1e} of ours")
            assert error < 1e-6


def main():
    if len(sys.argv) > 1:
        return check_exports(Path(sys.argv[1]).resolve())
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(LLAMA / "model")
    texts = [tokenizer(json.loads(line)["text"])["input_ids"] for line in (LLAMA / "text.jsonl").open()]
    stream = [token for text in texts for token in [BOS, *text, EOS]]
    roles = ["user", "assistant"]
    conversations = [[{"role": roles[i % 2], "content": text} for i, text in enumerate(chat)] for chat in CHATS]
    expected = {family: store(family, tokenizer, stream, conversations) for family in CONFIGS}
    (FOLDER / "chat.jinja").write_text(TEMPLATE + "\n")
    (FOLDER / "chat.jsonl").write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in conversations))
    return (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
