"""Holds every stock model's loss and gradients to PaddleRec's own, in the checkout that PADDLEREC names.

Each model runs twice from the same weights on both sides, and each side reads the rows with its own reader: at its
config's sizes on the first rows of its sample, and tiny on made-up rows. PaddleRec's results of the second are stored
for the tests. Arguments name the models to check.
"""

import contextlib
import fnmatch
import json
import os
import random
import re
import sys
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
from check_rec import FP32, PADDLEREC, SHARED, dense, load_yaml, module, scoria
from safetensors.numpy import load_file, save_file

STORED = Path(__file__).resolve().parents[1] / "interop/paddlerec/catalogue.json"
ROWS, IDS, LIMIT = 6, 40, 1e-5
draw = random.Random(0)


def ids(count, below=IDS):
    return [str(draw.randrange(1, below)) for _ in range(count)]


def reals(count):
    return [f"0.{draw.randrange(10)}" for _ in range(count)]


def named(name, values):
    return [f"{name}:{value}" for value in values]


def criteo(label):
    slots = [f"{slot}:{value}" for slot, value in enumerate(ids(26), 1)]
    return " ".join([f"click:{label}", *named("dense_feature", reals(13)), *slots])


def census(label):
    return ",".join([str(label), str(draw.randrange(2)), *reals(5)])


def ali_ccp(label):
    slots = [word for name in ("101", "210", "216", "301") for word in named(name, ids(draw.randrange(1, 5)))]
    return ",".join(["7", str(label), str(label * draw.randrange(2)), "9", *slots])


def amazon(label):
    return ";".join([" ".join(ids(3)), " ".join(ids(3)), *ids(2), str(label)])


def bst(label):
    counts = {"userid": 1, "history": 3, "cate": 3, "position": 3, "target": 1, "target_cate": 1, "target_position": 1}
    return " ".join([word for name, count in counts.items() for word in named(name, ids(count))] + [f"label:{label}"])


def alimama(label):
    mask = ["0"] * (gap := 49 - draw.randrange(1, 4) ** 2) + ["1"] * (50 - gap)
    return ",".join([*ids(50, 5), *ids(100, 9), *mask, *mask, *ids(14, 3), *reals(1), "1", str(label)])


CRITEO = {"sparse_feature_number": IDS, "sparse_feature_dim": 2}
AMAZON = {"item_count": IDS, "cat_count": IDS, "item_emb_size": 4, "cat_emb_size": 4}
ALIMAMA = {f"{name}_size": 9 for name in ["user", "adgroup_id", "cate", "campaign_id", "customer", "brand"]}
FIRST = "first_order embedding first_order.dense embedding.dense"
TOWERS = "{0}.gate* {0}.tower* {0}.out*"
# By folder: its tiny sizes, a row of them, and our tensors in the order that PaddleRec makes its own. One that ends in
# a prime lies transposed there, as do those of its linear layers.
MODELS = {
    "rank/dnn": (CRITEO | {"fc_sizes": [5]}, criteo, "embedding mlp* out*"),
    "rank/wide_deep": (CRITEO | {"fc_sizes": [5]}, criteo, "wide* embedding mlp* out*"),
    "rank/deepfm": (CRITEO | {"fc_sizes": [5]}, criteo, "first_order embedding dense_f* dense_e* mlp* out*"),
    "rank/dcn_v2": (
        CRITEO | {"fc_sizes": [5], "use_low_rank_mixture": False},
        criteo,
        "embedding dense_e* cross* mlp* out*",
    ),
    "rank/dlrm": (
        CRITEO | {"bot_layer_sizes": [5, 2], "top_layer_sizes": [5, 2]},
        criteo,
        "bottom* top* embedding",
    ),
    "rank/logistic_regression": (
        {"sparse_feature_number": IDS},
        lambda label: " ".join([*named("feat_idx", ids(39)), *named("feat_value", reals(39)), f"label:{label}"]),
        "weights bias",
    ),
    "rank/fm": (CRITEO, criteo, FIRST + " bias"),
    "rank/ffm": (CRITEO, criteo, FIRST + " bias"),
    "rank/dcn": (CRITEO | {"fc_sizes": [5]}, criteo, "embedding cross* mlp* out*"),
    "rank/xdeepfm": (
        CRITEO | {"layer_sizes_cin": [3, 2], "layer_sizes_dnn": [5]},
        criteo,
        FIRST + " cin* mlp* out* bias",
    ),
    "rank/autoint": (
        {"feature_number": IDS, "embedding_dim": 4, "attn_layer_sizes": [6], "fc_sizes": [5, 4]},
        lambda label: " ".join([str(label), *ids(39), *reals(39)]),
        "embedding first_order mlp* "
        + " ".join(f"attention.{i}.{part}" for i in range(3) for part in ("q'", "k'", "v'", "residual'", "norm*"))
        + " out*",
    ),
    "rank/difm": (
        {"sparse_feature_num": IDS, "sparse_feature_dim": 3, "att_factor_dim": 4, "att_head_num": 2}
        | {"fen_layers_size": [5, 27], "dense_layers_size": [5, 3]},
        criteo,
        "bits* embedding first_order wide* dense* deep* bias attention.q' attention.k' attention.v' attention.r*' vec*",
    ),
    "rank/gatenet": (
        CRITEO | {"fc_sizes": [5]},
        criteo,
        "field_gates embedding out* " + " ".join(f"mlp.{i} mlp.{i}.bias mlp.{i}.gate'" for i in range(4)),
    ),
    "rank/deepfefm": (
        {"sparse_feature_dim": 2, "fc_sizes": [5]},
        lambda label: criteo(label).replace(":0.1", ":1.1").replace(":0.2", ":-0.2"),
        "first_order embedding first_order.dense pairs mlp* out*",
    ),
    "rank/fat_deepffm": (CRITEO | {"layer_sizes_dnn": [5]}, criteo, "embedding* attention* mlp* out* bias"),
    "rank/flen": (
        CRITEO | {"layer_sizes_dnn": [5, 4], "sparse_feature_dim": 4},
        lambda label: ",".join([*ids(23), str(label)]),
        "embedding mlp* groups crossed* out*",
    ),
    "rank/din": (AMAZON, amazon, "history* target* query* item_bias attention* interest* top*"),
    "rank/dien": (
        AMAZON,
        amazon,
        "history* target* query* negatives* item_bias attention* top* "
        + " ".join(
            f"{cell}.{part}"
            for cell in ("extraction.0", "extraction.1", "evolution")
            for part in ("input", "state", "input_bias", "state_bias")
        ),
    ),
    "rank/bst": (
        AMAZON
        | {"user_count": IDS, "position_count": IDS, "position_emb_size": 4, "d_model": 12, "n_head": 2}
        | {"d_key": 6, "d_value": 6, "d_inner_hid": 5, "fc_sizes": [5]},
        bst,
        "history* target* user mlp* out* block.up* block.down* block.q* block.k* block.v* block.o* bias",
    ),
    "rank/dmr": (
        ALIMAMA | {"main_embedding_size": 4, "other_embedding_size": 2},
        alimama,
        "field.user field.adg* items* item.actions user.actions field.camp* field.cus* field.cms_s* field.cms_g* "
        "field.fin* field.age* field.pv* field.sh* field.oc* field.new* field.pid item.places user.places user.query* "
        "user.unit* user.out* item.query* item.unit* classes norm* mlp*",
    ),
    "multitask/mmoe": ({"feature_size": 5}, census, " ".join(["expert*", *map(TOWERS.format, ("income", "marital"))])),
    "multitask/ple": (
        {"feature_size": 5, "level_number": 2},
        census,
        "level* 0.tower* 0.out* 1.tower* 1.out*",
    ),
    "multitask/share_bottom": ({"feature_size": 5}, census, "bottom* 0.tower* 0.out* 1.tower* 1.out*"),
    "multitask/esmm": (CRITEO | {"ctr_fc_sizes": [5], "cvr_fc_sizes": [4]}, ali_ccp, "embedding ctr* cvr*"),
    "multitask/escm2": (
        CRITEO | {"feature_size": 46},
        ali_ccp,
        " ".join(["embedding expert*", *map(TOWERS.format, ("ctr", "cvr", "imputation"))]),
    ),
    "multitask/aitm": (
        {"feature_vocabulary": [["101", IDS], ["121", IDS]], "dims": [5, 4, 32]},
        lambda label: ",".join([str(label), str(label * draw.randrange(2)), *ids(2)]),
        "table* click* purchase* q k v passed* out*",
    ),
    "recall/ncf": (
        {"num_users": IDS, "num_items": IDS},
        lambda label: ",".join([*ids(2), str(label)]),
        "factors* inputs* mlp* out*",
    ),
    "recall/word2vec": (CRITEO, lambda _: " ".join(ids(4)), "embedding context context.bias"),
    "match/dssm": (
        {"trigram_d": 5, "fc_sizes": [6, 5, 8], "neg_num": 2},
        lambda _: "\t".join(",".join(reals(5)) for _ in range(4)),
        "query* document*",
    ),
    "match/multiview-simnet": (
        {"sparse_feature_dim": IDS, "query_len": 3, "pos_len": 4, "neg_len": 2, "margin": 0.9}
        | dict.fromkeys(("embedding_dim", "query_encode_dim", "title_encode_dim", "hidden_size"), 4),
        lambda _: " ".join([*named(0, ids(3)), *named(1, ids(4)), *named(2, ids(2))]),
        "embedding gru.input gru.state gru.input_bias gru.state_bias query* title*",
    ),
}
# As shipped, dssm's slice_end is its batch size.
SAMPLE_KEYS = {"dcn_v2": {"use_low_rank_mixture": False}, "dssm": {"slice_end": 32}}
NO_DROPOUT = {"aitm": {"drop_prob": [0.0] * 3}, "bst": {"dropout_rate": 0.0}}
NO_DROPOUT |= {name: {"dropout": 0} for name in ("dcn_v2", "deepfefm", "fat_deepffm", "flen")}


def noise(name, shape):
    """From -1 to 1, as tests/interop/paddlerec/catalogue_test.cpp makes it. DIEN's random negatives are all alike."""
    count = shape[-1] if "negatives" in name else int(np.prod(shape))
    x = (np.arange(count, dtype=np.uint64) + np.uint64(zlib.crc32(name.encode()))) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.resize((x >> np.uint64(48)).astype("float32") / 32768 - 1, shape)


def first_value(name, shape):
    if name.endswith(("norm.weight", ".variance")):
        return 1 + noise(name, shape) / 4
    return noise(name, shape) / np.float32(np.sqrt(max(shape[-1], 32) / 2))


def in_order(names, patterns):
    def key(name):
        parts = re.split(r"(\d+)", name.replace("norm.weight", "norm.a"))
        return [int(part) if part.isdigit() else part for part in parts]

    found = [
        (name, pattern.endswith("'"))
        for pattern in patterns.split()
        for name in sorted(fnmatch.filter(names, pattern.rstrip("'")), key=key)
    ]
    assert sorted(name for name, _ in found) == sorted(names), (found, names)
    return found


def build(folder, config):
    """Also gives its parameters as they are made, since some are never registered, and its linear layers."""
    made = {paddle.base.framework.EagerParamBase: [], paddle.nn.Linear: []}

    def remembering(kind, original):
        return lambda self, *arguments, **options: original(self, *arguments, **options) or made[kind].append(self)

    sys.path.append(str(PADDLEREC / "models" / folder))
    module(folder, "net")
    trainer = module(folder, "dygraph_model").DygraphModel()
    with contextlib.ExitStack() as patches, paddle.utils.unique_name.guard():
        for kind in made:
            patches.enter_context(mock.patch.object(kind, "__init__", remembering(kind, kind.__init__)))
        return trainer, trainer.create_model(config), *made.values()


@contextlib.contextmanager
def double_precision(model, parameters):
    """PaddleRec's feeds cast to fp32, and PaddlePaddle's log-loss takes nothing else."""
    for parameter in [*parameters, *(x for x in model.buffers() if x.dtype == paddle.float32)]:
        model._transform(parameter, None, "float64", True)
    cast, to_tensor = paddle.cast, paddle.to_tensor

    def wide(dtype):
        return "float64" if dtype in ("float32", paddle.float32) else dtype

    def widened(x):
        return cast(x, wide(x.dtype))

    def log_loss(input, label, epsilon=1e-4):
        return -widened(label) * paddle.log(input + epsilon) - (1 - widened(label)) * paddle.log(1 - input + epsilon)

    with (
        mock.patch.object(paddle, "cast", lambda x, dtype: cast(x, wide(dtype))),
        mock.patch.object(paddle.Tensor, "astype", lambda x, dtype: cast(x, wide(dtype))),
        mock.patch.object(paddle, "to_tensor", lambda *given, **options: widened(to_tensor(*given, **options))),
        mock.patch.object(paddle.nn.functional, "log_loss", log_loss),
    ):
        paddle.set_default_dtype("float64")
        yield
        paddle.set_default_dtype("float32")


def compare(folder, sizes, rows, patterns, work):
    name, file = Path(folder).name, SHARED / "data/paddlerec/models" / folder / "config.yaml"
    (work / "rows.txt").write_text("".join(row + "\n" for row in rows))
    changes = {f"hyper_parameters.{key}": value for key, value in (sizes | NO_DROPOUT.get(name, {})).items()}
    size = changes["runner.train_batch_size"] = len(rows) - (name == "aitm")
    if name == "word2vec" and sizes:
        changes["runner.word_count_dict_path"] = ""
    as_text = {
        key: re.sub(r"\['(\d+)', (\d+)\]", r"\1:\2", str(value)).replace(" ", "") for key, value in changes.items()
    }
    overrides = [f"{key}={value}" for key, value in as_text.items()]

    def ours(run, *more):
        paths = [f"runner.train_data_dir={work / 'rows.txt'}", f"runner.model_save_path={work / run}"]
        return scoria("rec", "train", "-m", file, *FP32, "--stop-after", 1, "-o", *overrides, *paths, *more).result

    ours("shapes")
    saved = load_file(next((work / "shapes").glob("*/model.safetensors")))
    weights = {key: first_value(key, value.shape) for key, value in saved.items()}
    if name == "share_bottom" and not sizes:  # The census's values are large, and a sure prediction has few digits.
        weights["bottom"] /= 16
    save_file(weights, work / "start")
    loss = ours("step", f"runner.model_init_path={work / 'start'}", "--save-gradients", work / "g")["losses"][0]
    gradients = load_file(work / "g/gradients.safetensors")

    config = load_yaml(str(file)) | changes | {"config_abs_dir": str(file.parent)}
    trainer, model, made, linear_layers = build(folder, config)
    if name == "word2vec":  # Its windows and negatives are drawn.
        fed = {key: x.astype("int64") for key, x in load_file(work / "g/inputs/inputs.safetensors").items()}
        batch = list(map(paddle.to_tensor, (fed["ids"][:, 0], fed["targets"], np.tile(fed["negatives"], (size, 1)))))
    else:
        reader = module(folder, config["runner.train_reader_path"]).RecDataset([str(work / "rows.txt")], config)
        batch = next(iter(paddle.io.DataLoader(reader, batch_size=size)))

    def their_loss():
        for parameter in made:
            parameter.clear_gradient(set_to_zero=False)
        (total := trainer.train_forward(model, trainer.create_metrics()[0], batch, config)[0]).backward()
        return float(total)

    their_loss()
    used = iter([p for p in made if p.grad is not None and not p.stop_gradient])
    parts = {}
    for key, is_marked in in_order(list(gradients), patterns):
        own = parts[key] = []
        while (start := sum(int(p.size) for p, _ in own)) < weights[key].size:
            p = next(used)
            is_turned = p.ndim == 2 and (is_marked or any(p is layer.weight for layer in linear_layers))
            piece = weights[key].ravel()[start : start + int(p.size)]
            assert piece.size == p.size, (key, weights[key].shape, p.name, p.shape)
            p.set_value(np.ascontiguousarray(piece.reshape(p.shape[::-1]).T if is_turned else piece.reshape(p.shape)))
            own.append((p, is_turned))
    assert next(used, None) is None

    def their_gradients():
        found = {
            key: np.concatenate([(dense(p.grad, p.shape).T if t else dense(p.grad, p.shape)).ravel() for p, t in own])
            for key, own in parts.items()
        }
        if name in ("esmm", "escm2"):  # PaddlePaddle gives the padding a sparse gradient, which nothing reads.
            found["embedding"][: weights["embedding"].shape[1]] = 0
        return found

    expected, theirs = their_loss(), their_gradients()
    # A gradient that cancels is all rounding, so it is judged beside the whole.
    least = 1e-2 * np.sqrt(sum(np.square(g, dtype="float64").sum() for g in theirs.values()))

    def errors_of(found, wanted):
        gaps = {key: (found[key].ravel() - g).reshape(weights[key].shape) for key, g in wanted.items()}
        return {
            key: np.linalg.norm(gap.sum(0) if "negatives" in key else gap) / max(np.linalg.norm(wanted[key]), least)
            for key, gap in gaps.items()
        }

    errors, in_double = errors_of(gradients, theirs) | {"loss": abs(loss / expected - 1)}, None
    if max(errors.values()) > LIMIT:
        with double_precision(model, made):
            batch = [x.astype("float64") if x.dtype == paddle.float32 else x for x in batch]
            their_loss()
        in_double = [max(errors_of(found, their_gradients()).values()) for found in (gradients, theirs)]
    sums = {
        key: float(np.dot(g.astype("float64"), noise(key + "'", weights[key].shape).ravel()))
        for key, g in theirs.items()
    }
    norms = {key: max(np.linalg.norm(g), least) for key, g in theirs.items()}
    results = {key: [list(weights[key].shape), sums.get(key), float(f"{norms.get(key, 0):.3g}")] for key in weights}
    own_keys = {key: value for key, value in load_yaml(str(file)).items() if "hyper" in key or "counterfact" in key}
    settings = [
        f"{key}={str(value).replace(' ', '').replace(chr(39), '')}"
        for key, value in own_keys.items()
        if key not in changes
    ]
    return errors, in_double, {"keys": settings + overrides, "rows": rows, "loss": expected, "tensors": results}


def sample_rows(folder):
    """PaddleRec's dien and bst read padding, so their rows are of one length."""
    file = SHARED / "data/paddlerec/models" / folder / "config.yaml"
    lines = next((file.parent / load_yaml(str(file))["runner.train_data_dir"]).iterdir()).read_text().splitlines()
    if folder in ("rank/dien", "rank/bst"):
        lines = [line for line in lines if len(line.split()) == (5 if "dien" in folder else 14)]
    return lines[:32]


def main():
    paddle.nn.Dropout.forward = lambda _, x: x
    stored, failures = json.loads(STORED.read_text()) if STORED.exists() else {}, []
    for folder, (sizes, row, patterns) in MODELS.items():
        name = Path(folder).name
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        scoria("rec", "plan", "-m", PADDLEREC / "models" / folder / "config.yaml", "--target", "cpu")
        draw.seed(name)
        rows = ["click,purchase,101,121"] * (name == "aitm") + [
            row(i % 2) for i in range(ROWS * (4 if name == "flen" else 1))
        ]
        smaller = {"sparse_feature_dim": 2} if "ffm" in name else SAMPLE_KEYS.get(name, {})
        for kind, keys, lines in (("tiny", sizes, rows), ("sample", smaller, sample_rows(folder))):
            with tempfile.TemporaryDirectory() as work:
                os.chdir(work)  # Some readers leave a file.
                errors, in_double, result = compare(folder, keys, lines, patterns, Path(work))
            worst = max(errors, key=errors.get)
            print(f"{name}, {kind}: loss {errors['loss']:.1e}; worst {errors[worst]:.1e}, of {worst}", flush=True)
            if in_double:
                print("  from PaddleRec's model in fp64, ours is {:.1e} and its own fp32 {:.1e}".format(*in_double))
            # Where rounding is that large, ours must be the nearer to the exact gradient.
            if not errors[worst] <= LIMIT and not (in_double and in_double[0] < in_double[1] < 1e-3):
                failures.append(name)
            elif kind == "tiny":
                stored[name] = result
    STORED.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(stored[name])}' for name in sorted(stored)) + "\n}\n")
    sys.exit(f"FAILED: {failures}" if failures else 0)


if __name__ == "__main__":
    main()
