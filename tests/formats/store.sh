#!/usr/bin/env bash
# store.sh PROGRAM FOLDER: stores one of everything in FOLDER, which holds the frozen .cpp files, with the results that
# later releases must repeat. Run it for a new folder when a format's number rises, and never again for a released one.
# The files record where they were made, so use an unpacked archive under /opt. It needs root, to set the host's name.
set -euo pipefail

if [[ $(hostname) != example ]]; then exec unshare --uts bash -c 'hostname example && exec "$@"' bash "$0" "$@"; fi
scoria=$(realpath "$1") target=$(realpath "$2") work=/tmp/stored
mkdir "$work"
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$target"/*.cpp .
export SCORIA_HOME=$work/home SCORIA_LOCK_DIR=$work/home/locks GIT_CONFIG_GLOBAL=/dev/null GIT_TEMPLATE_DIR=
mkdir expected
on_cpu=(--device cpu --precision fp32)

for i in $(seq 60); do printf 'The miller counted %s stones, and the crow took %s.\n\n' "$i" $((i % 7)); done >text.txt
"$scoria" prepare text.txt --vocab-size 272 --document-bytes 64 --out corpus

sizes=(--data corpus --steps 4 --seq-len 16 --batch-size 2 --eval-tokens 64 "${on_cpu[@]}")
"$scoria" train recipe.cpp "${sizes[@]}" --out home/frozen --json >expected/recipe.json
"$scoria" train small_recipe.cpp "${sizes[@]}" --out home/whole --json >expected/run.json
"$scoria" train small_recipe.cpp "${sizes[@]}" --stop-after 2 --out run
"$scoria" bench workload workload.cpp --size tiny "${on_cpu[@]}" --warmup 0 --observations 3 | grep loss >expected/workload.jsonl

cat >job.toml <<'END'
model = { dim = 4, n_layers = 1, n_heads = 2, n_kv_heads = 2, hidden_dim = 4, vocab_size = 272 }
optimizer = { lr = 0.05 }
lr_scheduler = { warmup_steps = 1 }
training = { steps = 4, seq_len = 8, local_batch_size = 1, global_batch_size = 2, dataset_path = "corpus" }
checkpoint = { enable = true, interval = 2 }
END
"$scoria" train job.toml --ngpu 2 "${on_cpu[@]}" --out job --json >expected/job.json
rm -r job/checkpoint/step-4

seq 60 | awk 'BEGIN { print "shop,price,bought" } { print "s" $1 % 7 "," $1 % 11 / 2 "," ($1 % 7 < 3) }' >table.csv
"$scoria" rec convert table.csv --label bought --out table
model=(-m table/config.yaml "${on_cpu[@]}" -o runner.model=rec_model.cpp hyper_parameters.sparse_feature_dim=2
  hyper_parameters.fc_sizes=4 runner.model_save_path=rec runner.infer_load_path=rec runner.train_batch_size=16)
"$scoria" rec train "${model[@]}" runner.epochs=2 --json >expected/rec.json
rm -r rec
"$scoria" rec train "${model[@]}" runner.epochs=1
"$scoria" rec infer "${model[@]}" --predictions expected/predictions.txt --report home/report.html

"$scoria" research init workspace --tag stored --recipe small_recipe.cpp "${sizes[@]}" --threads 1 --rule single
sed -i 's/"lr", 0.5/"lr", 2.0/' workspace/train.cpp
"$scoria" research try workspace -m "A higher rate"
"$scoria" research status workspace --json >expected/workspace.json
# Git cannot keep another repository, or what that one ignores.
tar -C workspace --owner=0 --group=0 -czf workspace.tar.gz .
cp workspace/.research/history.json expected/history.json

printf '[[job]]\nname = "sound"\ncommand = "true"\n\n[[job]]\nname = "broken"\ncommand = "echo error: no; false"\n' >jobs.toml
"$scoria" jobs run jobs.toml --device cpu --slots 1 --out jobs || [[ $? == 1 ]]
cp home/history.sqlite .

cat >suite.yaml <<'END'
one:
  command: [sh, -c, 'for rate in 10 11 12 13; do echo "$rate it/s"; done']
  rate_pattern: '([0-9.]+) it/s'
  voir: {options: {skip: 1, stop: 3}}
  weight: 1
END
"$scoria" bench run --config suite.yaml --device cpu --ngpu 1 --out bench --json >expected/bench.json

printf '[[flavor]]\nname = "two"\nngpu = 2\n\n[[flavor]]\nname = "later"\nskip = "not yet"\n' >flavors.toml
"$scoria" validate home/validation --test_suite flavors.toml --config_path job.toml --device cpu --ngpu 2 --size full
mkdir validation && cp home/validation/results.json validation

rm -r home workspace
find . \( -name .lock -o -name lock -o -name '*.html' \) -delete
cp -r . "$target"
