"""Holds fine-tuning, sampling and evaluation of published models to transformers, peft and lm-evaluation-harness.

Each argument after the program's path names a check. `templates` takes every chat template that TRL ships.
"""

import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import peft
import torch
import transformers
from torch.nn.functional import cross_entropy

ROOT = Path(__file__).resolve().parents[2]
SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
CHAT = ROOT / "examples/chat.jsonl"
QUESTIONS = ["What is the capital of France?", "Write a haiku about rain.", "What does a kettle do?"]


def run(*arguments, check=True):
    done = subprocess.run([PROGRAM, *map(str, arguments), "--json"], cwd=WORK, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr


def write_rows(name, rows):
    (WORK / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return WORK / name


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def conversations():
    return [json.loads(line)["messages"] for line in CHAT.read_text().splitlines()]


def masked(tokenizer, messages):
    """SmolLM2's template marks no turn, so this is that template with marks."""
    marked = tokenizer.chat_template.replace(
        "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}",
        "{{'<|im_start|>' + message.role + '\n'}}{% if message.role == 'assistant' %}{% generation %}"
        "{{message.content + '<|im_end|>'}}{% endgeneration %}{% else %}{{message.content + '<|im_end|>'}}{% endif %}"
        "{{'\n'}}",
    )
    theirs = tokenizer.apply_chat_template(messages, chat_template=marked, return_assistant_tokens_mask=True)
    assert theirs["input_ids"] == tokenizer.apply_chat_template(messages)["input_ids"]
    return {"ids": theirs["input_ids"], "learnt": [bool(flag) for flag in theirs["assistant_masks"]]}


def masks():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    ours = run("tokenize", CHAT, "--chat", "--tokenizer", SMOL)["samples"]
    assert ours == [masked(tokenizer, messages) for messages in conversations()]
    print(f"{len(ours)} conversations have the ids and masks of transformers")


def templates():
    # AutoTokenizer leaves out the splitting of digits that this model's tokenizer.json has.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(SMOL)
    call = {"type": "function", "id": "call00001", "function": {"name": "tide", "arguments": {"port": "Ys", "n": 2.0}}}
    fields = {"port": {"type": "string", "description": "Où?"}, "n": {"type": "number", "description": "Days"}}
    schema = {"type": "object", "properties": fields, "required": ["port"]}
    tool = {"type": "function", "function": {"name": "tide", "description": "It's <high>.", "parameters": schema}}
    said = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    said += [{"role": "tool", "name": "tide", "tool_call_id": "call00001", "content": "noon"}]
    plain = conversations()[1]
    rows = [{"messages": plain}, {"messages": conversations()[2]}]
    rows += [{"messages": [plain[0], *said, plain[1]], "tools": [tool]}]
    counts = {"same": 0, "refused by both": 0, "refused here": 0, "other": 0}
    for file in sorted(Path(find_spec("trl").submodule_search_locations[0]).rglob("*.jinja")):
        marks = "endgeneration" in file.read_text()
        for row in rows:
            ours = run(
                "tokenize",
                write_rows("row.jsonl", [row]),
                "--chat",
                "--tokenizer",
                SMOL,
                "--template",
                file,
                check=False,
            )
            try:
                theirs = tokenizer.apply_chat_template(
                    row["messages"],
                    row.get("tools"),
                    chat_template=file.read_text(),
                    return_assistant_tokens_mask=marks,
                )
            except Exception:  # A template may raise anything.
                counts["refused by both"] += isinstance(ours, str)
                continue
            kind = "refused here"
            if not isinstance(ours, str):
                count, sample = len(theirs["input_ids"]), ours["samples"][0]
                # A template whose words this tokenizer does not know as special gains an end token here.
                is_same = sample["ids"] in (theirs["input_ids"], [*theirs["input_ids"], tokenizer.eos_token_id])
                is_same &= not marks or sample["learnt"][1:count] == theirs["assistant_masks"][1:]
                kind = "same" if is_same else "other"
            counts[kind] += 1
            if kind != "same":
                print(file.name, rows.index(row), ours.strip()[-150:] if isinstance(ours, str) else "differs")
    print(counts)
    assert counts["other"] == 0


def training():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    rows = conversations()[:3]
    samples = [masked(tokenizer, messages) for messages in rows]
    data = write_rows("three.jsonl", [{"messages": messages} for messages in rows])
    # All three are packed into two rows, each a micro-batch.
    job = ["--data", data, "--seq-len", 128, "--training.no_shuffle", "--precision", "fp32", "--steps", 10]
    job += ["--training.local_batch_size", 1, "--training.global_batch_size", 2]
    job += ["--lr_scheduler.warmup_steps", 0, "--lr_scheduler.decay_ratio", 0]
    for name, flags, rate in [("full", [], 2e-5), ("lora", ["--lora"], 2e-4)]:
        model = load(SMOL)
        if flags:
            run("finetune", SMOL, *job, *flags, "--out", "seed", "--checkpoint.create_seed_checkpoint")
            run("export", "seed", "--format", "peft")
            model = peft.PeftModel.from_pretrained(model, WORK / "seed/adapter", is_trainable=True)
        trained = [p for p in model.parameters() if p.requires_grad]
        optimizer, theirs = torch.optim.AdamW(trained, rate, weight_decay=0), []
        for _ in range(10):
            optimizer.zero_grad()
            total = 0
            for sample in samples:
                ids, learnt = torch.tensor(sample["ids"]), torch.tensor(sample["learnt"][1:])
                total += cross_entropy(model(ids[None]).logits[0, :-1][learnt], ids[1:][learnt], reduction="sum")
            loss = total / sum(sum(sample["learnt"]) for sample in samples)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            theirs.append(loss.item())
        ours = run("finetune", SMOL, *job, *flags, "--out", name)["losses"]
        error = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        print(f"{name}: the loss goes from {ours[0]:.4f} to {ours[-1]:.4f}, within {error:.1e} of theirs")
        assert error < 1e-4
        run("export", name)
        exports = [load(WORK / name / "export")]
        if flags:
            run("export", name, "--format", "peft")
            exports.append(peft.AutoPeftModelForCausalLM.from_pretrained(WORK / name / "adapter", dtype=torch.float32))
        own = transformers.AutoTokenizer.from_pretrained(WORK / name / "export")
        said = run(
            "sample",
            name,
            "--chat",
            "--prompt",
            QUESTIONS[2],
            "--temperature",
            0,
            "--tokens",
            12,
            "--precision",
            "fp32",
        )
        assert all(answer(export, own, QUESTIONS[2], 12) == said["ids"] for export in exports)
        print(f"{name}: its exports say {said['text']!r} there too")


def answer(model, tokenizer, question, tokens):
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    return model.generate(**prompt, do_sample=False, max_new_tokens=tokens)[0, prompt["input_ids"].size(1) :].tolist()


def generation():
    greedy = ["--temperature", 0, "--tokens", 40, "--precision", "fp32"]
    model, tokenizer = load(SMOL), transformers.AutoTokenizer.from_pretrained(SMOL)
    ours = run("sample", SMOL, "--chat", "--prompts", write_rows("asked.jsonl", QUESTIONS), "--batch-size", 2, *greedy)
    assert [one["ids"] for one in ours["samples"]] == [answer(model, tokenizer, asked, 40) for asked in QUESTIONS]
    print("SmolLM2 answers as in transformers, and ends by", [one["ending"] for one in ours["samples"]])
    ours = run("sample", GPT2, "--prompt", "The lighthouse keeper", *greedy)
    prompt = transformers.AutoTokenizer.from_pretrained(GPT2)("The lighthouse keeper", return_tensors="pt")
    assert (
        load(GPT2).generate(**prompt, do_sample=False, max_new_tokens=40)[0].tolist()
        == ours["prompt_ids"] + ours["ids"]
    )
    print("DistilGPT2 goes on as in transformers")


def evaluation():
    import lm_eval

    pairs = [(messages[0]["content"], messages[1]["content"][5:]) for messages in conversations()[::3]]
    rows = [
        {"query": asked, "choices": [pairs[(i + j - i % 3) % 16][1] for j in range(3)], "gold": i % 3}
        for i, (asked, _) in enumerate(pairs)
    ]
    text = [{"text": (ROOT / "docs" / page).read_text()[:1500]} for page in ("data.md", "validate.md")]

    def task(name, records, metrics, **keys):
        files = {"data_files": {"test": str(write_rows(f"{name}.jsonl", records))}}
        listed = [{"metric": metric} for metric in metrics]
        return {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": files,
            "test_split": "test",
            "metric_list": listed,
        } | keys

    tasks = [
        task(
            "choices",
            rows,
            ["acc", "acc_norm"],
            output_type="multiple_choice",
            doc_to_text="query",
            doc_to_choice="choices",
            doc_to_target="gold",
        ),
        task(
            "text",
            text,
            ["word_perplexity", "bits_per_byte"],
            output_type="loglikelihood_rolling",
            doc_to_text="",
            doc_to_target="text",
        ),
    ]
    for model in (SMOL, GPT2):
        theirs = lm_eval.simple_evaluate("hf", f"pretrained={model},dtype=float32,max_length=256", tasks, device="cpu")
        for one in tasks:
            name = one["task"]
            ours = run("eval", model, f"--{name}", f"{name}.jsonl", "--seq-len", 256, "--precision", "fp32")
            for metric in (entry["metric"] for entry in one["metric_list"]):
                print(model, metric, ours[metric], expected := theirs["results"][name][f"{metric},none"])
                assert abs(ours[metric] / expected - 1) < 1e-4


if __name__ == "__main__":
    PROGRAM = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        WORK = Path(folder)
        for check in sys.argv[2:] or ["masks", "templates", "training", "generation", "evaluation"]:
            globals()[check]()
