"""Takes exports to the tools that serve them: ONNX Runtime, and llama.cpp's converters.

Its arguments are the program's path and a checkout of llama.cpp.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import onnx
import onnxruntime
import store_families
import store_mixtures
import torch
import transformers
from safetensors.numpy import load_file

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
# The converter knows a family's tokenizer by its hash, and the tiny models have SmolLM2's.
ANY_TOKENIZER = "import conversion.base as b; b.TextModel.get_vocab_base_pre = lambda *_: 'smollm'; "
RUN_SCRIPT = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"


def run(*arguments):
    done = subprocess.run([PROGRAM, *map(str, arguments), "--json"], cwd=WORK, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def onnx_runtime(model):
    run("export", model, "--format", "onnx", "--out", "onnx", "--overwrite")
    onnx.checker.check_model(WORK / "onnx/model.onnx", full_check=True)
    greedy = ["--prompt", "The lighthouse keeper", "--tokens", 20, "--temperature", 0, "--precision", "fp32"]
    said = run("sample", model, *greedy, "--save-logits", "logits")
    ours = load_file(WORK / "logits")["logits"]
    ids = np.array([said["prompt_ids"] + said["ids"][:-1]] * 2)
    (served,) = onnxruntime.InferenceSession(WORK / "onnx/model.onnx").run(None, {"input_ids": ids})
    error, size = np.abs(served[1, -len(ours) :] - ours).max(), np.abs(ours).max()
    print(f"{model}: ONNX Runtime's logits are within {error:.1e} of ours, which reach {size:.0f}")
    assert error < 1e-5 * max(size, 1)


def converted(script, folder, is_tiny=False):
    """The tensors and the settings of its GGUF, without names."""
    out = WORK / f"{folder}.gguf"
    command = [sys.executable, "-c", ANY_TOKENIZER * is_tiny + RUN_SCRIPT, LLAMA_CPP / script]
    command += [WORK / folder, "--outtype", "f32", "--outfile", out]
    done = subprocess.run(command, cwd=LLAMA_CPP, capture_output=True, text=True)
    if done.returncode != 0:
        return done.stderr.splitlines()[-1]
    file = gguf.GGUFReader(out)
    settings = {key: field.contents() for key, field in file.fields.items() if not key.lower().startswith("g")}
    return {tensor.name: tensor.data.tobytes() for tensor in file.tensors} | settings


def llama_cpp():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    configs = store_families.CONFIGS | store_mixtures.CONFIGS
    configs["qwen3"] = lambda **common: transformers.Qwen3Config(**common | store_families.DENSE)
    configs["llama"] = lambda **common: transformers.LlamaConfig(**common | store_families.DENSE)
    for name, make in configs.items():
        sizes = store_mixtures.COMMON if name in store_mixtures.CONFIGS else {}
        config = make(vocab_size=len(tokenizer), bos_token_id=1, eos_token_id=2, **sizes)
        if name == "qwen3_moe":
            config.mlp_only_layers, config.decoder_sparse_step = [], 1
        if name == "gpt2":
            config.n_ctx = config.n_positions
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).save_pretrained(WORK / name)
        tokenizer.save_pretrained(WORK / name)
        run("export", name, "--out", f"{name}_export")
        theirs, ours = (converted("convert_hf_to_gguf.py", folder, is_tiny=True) for folder in (name, f"{name}_export"))
        if isinstance(theirs, str):
            print(f"{name}: the converter refuses the model as transformers saves it: {theirs}")
            continue
        assert isinstance(ours, dict), ours
        assert not (different := [key for key in theirs if ours.get(key) != theirs[key]]), (name, different)
        print(f"{name}: its export gives the GGUF of the original, and adds {sorted(ours.keys() - theirs.keys())}")
    (WORK / "chat.jsonl").write_text((Path(__file__).parents[2] / "examples/chat.jsonl").read_text())
    run("finetune", SMOL, "--data", "chat.jsonl", "--lora", "--steps", 1, "--out", "tuned")
    for script, form in [("convert_hf_to_gguf.py", "model"), ("convert_lora_to_gguf.py", "peft")]:
        run("export", "tuned", "--format", form, "--out", form)
        assert isinstance(converted(script, form), dict)
    print("SmolLM2 converts after fine-tuning, merged and as adapters")


if __name__ == "__main__":
    PROGRAM, LLAMA_CPP = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        WORK = Path(folder)
        run("train", "--steps", 30, "--out", "gpt")
        for model in ("gpt", SMOL, GPT2):
            onnx_runtime(model)
        llama_cpp()
