"""Three recurrent recipes beside PyTorch, in fp32: their gradients and tokens a second. Then a sparse table's step."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from peers import ROOT, scoria, train
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]
Mix = Callable[[Weights, Tensor], Tensor]
BATCH, POSITIONS, CHUNK, STEPS = 8, 512, 32, 8
SIZES = ["--batch-size", BATCH, "--seq-len", POSITIONS, "--precision", "fp32", "--eval-tokens", 1]

SPARSE = """#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;
const Hyper<int> rows{"rows", 1};
Tensor forward(Scope s, Tensor tokens, int vocab) {
  const Tensor ids = ((36313 * tokens) ^ (27191 * roll(tokens, 1, 1)) ^ (1000003 * roll(tokens, 2, 1))) % rows;
  return linear(s / "head", embedding(s / "table", ids, rows, 32, {.sparse = true}), vocab);
}
void update(Params params, Clock) { adam(params, 1e-3); }
SCORIA_RECIPE(forward, update);
"""


def gru(w: Weights, x: Tensor) -> Tensor:
    first = x.new_zeros(1, x.size(0), x.size(2))
    return torch.gru(x, first, [w["in"], w["hidden"]], False, 1, 0.0, True, False, True)[0]


def in_turn(a: Tensor, b: Tensor) -> Tensor:
    states = [torch.zeros_like(b[:, 0])]
    for factor, term in zip(a.unbind(1), b.unbind(1), strict=True):
        states.append(torch.addcmul(term, factor, states[-1]))
    return torch.stack(states[1:], 1)


def scan_turn(h: Tensor, rates: Tensor, step: Tensor, u: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    h = torch.exp(-step * rates) * h + b * (step * u)
    return h, (h * c).sum(1)


def selective_scan(turn: Callable[..., tuple[Tensor, Tensor]] | None) -> Mix:
    def mix(w: Weights, x: Tensor) -> Tensor:
        u, gate, raw_step = functional.linear(x, w["in"]).chunk(3, -1)
        b, c = functional.linear(x, w["select"]).unsqueeze(-1).chunk(2, -2)
        step, rates, u = functional.softplus(raw_step - 3).unsqueeze(2), w["log_rates"].exp(), u.unsqueeze(2)
        if turn is None:
            y = (in_turn(torch.exp(-step * rates), b * (step * u)) * c).sum(2)
        else:
            h, outputs = x.new_zeros(x.size(0), *rates.shape), []
            for now in zip(*(part.unbind(1) for part in (step, u, b, c)), strict=True):
                h, output = turn(h, rates, *now)
                outputs.append(output)
            y = torch.stack(outputs, 1)
        return functional.linear(y * functional.silu(gate), w["out"])

    return mix


def delta_in_turn(q: Tensor, k: Tensor, v: Tensor, kept: Tensor, rate: Tensor) -> Tensor:
    memory, outputs = q.new_zeros(q.size(0), q.size(2), q.size(3), v.size(3)), []
    for query, key, value, share, strength in zip(*(x.unbind(1) for x in (q, k, v, kept, rate)), strict=True):
        old = memory * share[..., None]
        memory = old + key[..., None] * (strength * (value - (old * key[..., None]).sum(2)))[:, :, None]
        outputs.append((memory * query[..., None]).sum(2))
    return torch.stack(outputs, 1)


def delta_in_chunks(q: Tensor, k: Tensor, v: Tensor, kept: Tensor, rate: Tensor) -> Tensor:
    """Within a chunk, the corrections solve one triangular system."""
    q, k, v, kept, rate = (x.transpose(1, 2).unflatten(2, (-1, CHUNK)) for x in (q, k, v, kept, rate))
    logs = kept.log().cumsum(3)
    decay = (logs - logs.mT).tril().exp().tril()
    system = (rate * k) @ k.mT * decay
    known = torch.cat([rate * v, rate * k * logs.exp()], -1)
    written, erased = torch.linalg.solve_triangular(system, known, upper=False, unitriangular=True).chunk(2, -1)
    last = logs[:, :, :, -1:]
    parts = (written, erased, q * logs.exp(), q @ k.mT * decay, (k * (last - logs).exp()).mT, last.exp())
    memory, outputs = q.new_zeros(*q.shape[:2], q.size(-1), v.size(-1)), []
    for new, old, query, scores, keys, share in zip(*(x.unbind(2) for x in parts), strict=True):
        correction = new - old @ memory
        outputs.append(query @ memory + scores @ correction)
        memory = share * memory + keys @ correction
    return torch.cat(outputs, 2).transpose(1, 2)


def gated_delta(rule: Callable[..., Tensor]) -> Mix:
    def mix(w: Weights, x: Tensor) -> Tensor:
        q, k, v = functional.linear(x, w["in"]).unflatten(-1, (-1, 32)).chunk(3, 2)
        kept, rate = torch.sigmoid(functional.linear(x, w["gates"]) + 2).unsqueeze(-1).chunk(2, 2)
        read = rule(functional.normalize(q, dim=-1), functional.normalize(k, dim=-1), v, kept, rate)
        return functional.linear(read.flatten(2), w["out"])

    return mix


def loss_of(mix: Mix, weights: Weights, batch: Weights) -> Tensor:
    def normed(x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], eps=2**-23)

    x = functional.embedding(batch["tokens"].long(), weights["table"])
    for block in ("0.", "1."):
        x = x + mix({name[2:]: w for name, w in weights.items() if name.startswith(block)}, normed(x))
    logits = functional.linear(normed(x), weights["head"])
    return functional.cross_entropy(logits.flatten(0, 1), batch["targets"].long().flatten())


def step_seconds(mix: Mix, first: Weights, batch: Weights) -> float:
    weights = {name: w.clone().requires_grad_() for name, w in first.items()}
    optimizer, seconds = torch.optim.Adam(weights.values(), 3e-3, fused=True), []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss_of(mix, weights, batch).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return median(seconds[2:])


def compare(name: str, modes: dict[str, Mix], work: Path) -> None:
    recipe, flags = ROOT / f"recipes/examples/{name}.cpp", [*SIZES, "--data", work / "data"]
    # A copy that keeps its batch, and starts from weights that have had a few steps.
    keeping = 'Tensor loss(Tensor y, Tensor ids) { return cross_entropy(y, inspect("targets", ids, true)); }\n'
    text = recipe.read_text().replace('"table", tokens', '"table", inspect("tokens", tokens, true)')
    (work / "copy.cpp").write_text(
        text[: text.index("SCORIA_RECIPE")] + keeping + "SCORIA_RECIPE(forward, update, loss);"
    )
    scoria("train", recipe, *flags, "--steps", 3, "--out", work / name)
    weights = {
        k: w
        for k, w in load_file(work / name / "checkpoint.safetensors").items()
        if not k.endswith(("avg", "avg_sq", "step"))
    }
    save_file(weights, work / "weights")
    files = ["--init", work / "weights", "--save-gradients", work / f"{name}.gradients", "--out", work / f"{name}.copy"]
    scoria("train", work / "copy.cpp", *flags, "--steps", 1, *files)
    batch, ours = load_file(work / f"{name}.copy/inspected.safetensors"), load_file(work / f"{name}.gradients")
    for mode, mix in modes.items():
        if "compiled" in mode:
            continue
        wide = {key: w.double().requires_grad_() for key, w in weights.items()}
        gradients = torch.autograd.grad(loss_of(mix, wide, batch), list(wide.values()))
        error = max(float((ours[key] - g).norm() / g.norm()) for key, g in zip(wide, gradients, strict=True))
        print(f"{name}: the worst gradient is within {error:.1e} of PyTorch's {mode}, in fp64")
    theirs = {mode: step_seconds(mix, weights, batch) for mode, mix in modes.items()}
    own = median(train(recipe, *flags, "--steps", STEPS).result["step_seconds"][2:])
    rates = ", ".join(f"{mode} {BATCH * POSITIONS / seconds:,.0f}" for mode, seconds in theirs.items())
    print(
        f"{name}: {BATCH * POSITIONS / own:,.0f} tokens/s, {min(theirs.values()) / own:.2f} times the best of {rates}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    args = parser.parse_args()
    models: dict[str, dict[str, Mix]] = {
        "gru": {"GRU": gru},
        "selective_scan": {"loop": selective_scan(scan_turn), "loop over stored factors": selective_scan(None)},
        "gated_delta": {"loop": gated_delta(delta_in_turn), "chunks": gated_delta(delta_in_chunks)},
    }
    if not args.no_compile:
        models["selective_scan"]["compiled turn"] = selective_scan(torch.compile(scan_turn))
        models["gated_delta"]["compiled chunks"] = gated_delta(torch.compile(delta_in_chunks))
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        # With a small vocabulary, the layers and the table are most of the work.
        scoria("prepare", *sorted(ROOT.glob("docs/*.md")), "--vocab-size", 300, "--out", work / "data")
        for name, modes in models.items():
            compare(name, modes, work)
        (work / "sparse.cpp").write_text(SPARSE)
        for rows in (10_000, 10_000_000):
            flags = [*SIZES, "--data", work / "data", "--steps", 300, "--set", f"rows={rows}"]
            seconds = median(train(work / "sparse.cpp", *flags).result["step_seconds"])
            print(f"a sparse table of {rows:,} rows: {1e3 * seconds:.2f} ms a step")


if __name__ == "__main__":
    main()
