#include "tasks/rows/setup.h"

#include "base/environment.h"
#include "base/hash.h"
#include "data/word_rows.h"
#include "engine/graph/verify.h"
#include "tasks/rows/demo.h"
#include "tasks/rows/history_lengths.h"

namespace scoria::rows {
namespace {

// A smaller table costs less to hold on every rank than its rows would to send.
constexpr int64_t kLargeTableElements = 1 << 16;

}  // namespace

std::string digest_of_bytes(const std::vector<Path>& files) {
  constexpr size_t kPieceBytes = 64 << 20;
  Digest all;
  for (const Path& file : files) {
    const MappedFile mapped(file);
    all.add(fmt::format("{}\n", mapped.bytes().size()));
    for (size_t at = 0; at < mapped.bytes().size(); at += kPieceBytes) {
      all.add(mapped.bytes().substr(at, kPieceBytes));
      mapped.release_pages();
    }
  }
  return all.finish();
}

Setup::Setup(Settings given) : settings(std::move(given)) {
  const BuiltRecipe recipe(kRowsModel, settings.model);
  program = recipe.record(settings.recording, settings.sizes, model);
  require_functions(program, {"micro_step", "evaluate", "init", "init_state"});
  if (settings.epsilon == 0) settings.epsilon = model.algorithm == "adagrad" ? 1e-6 : 1e-8;
  for (const auto& [path, text] : recipe.source().files) source_digest = digest(source_digest + text);
  if (settings.demo_rows > 0) write_demo(model.shape, settings.demo_rows, demo_.emplace(scoria_home() / "work").path());
}

PlannedRun Setup::plan(Target target, const std::vector<std::string>& functions, int rank, int ranks) const {
  // A sample is one short row, so a batch stays in the cache whole.
  target.batch_block_rows = 0;
  Layout layout{.mesh = {.replicate = ranks}};
  for (const StateInfo& state : program.state) {
    if (model.tables.contains(state.name) && product(state.shape) >= kLargeTableElements)
      layout.tables.insert(state.name);
  }
  return plan_rank(program, layout, rank, target, functions);
}

RowOptions Setup::rows(Part part) const {
  const bool trains = part == Part::train;
  const DataPlace& place = settings.data.at(static_cast<size_t>(part));
  const bool is_generated = demo_ && !place.is_given;
  if (!is_generated && !place.refusal.empty()) refuse("{}", place.refusal);
  return {.shape = model.shape,
          .files = row_files(is_generated ? *demo_ / (trains ? kDemoTraining : kDemoTest) : place.path),
          .batch = trains ? settings.sizes.train_batch : settings.sizes.infer_batch,
          .needs_labels = part != Part::test || settings.has_test_labels,
          .hashes_ids = settings.hashes_ids,
          .criteo_hash = place.criteo_hash,
          .shuffled_rows = trains ? settings.shuffled_rows : 0,
          .is_scored = !trains,
          .word_counts = settings.word_counts,
          .word_ids = settings.word_ids};
}

std::unique_ptr<BatchSource> Setup::open(Part part) const {
  if (shape().window > 0) return stream_analogies(rows(part));
  return shape().is_retrieval() ? stream_histories(rows(part)) : stream_rows(rows(part));
}

std::vector<std::string> Setup::functions(Part part) const {
  const std::string function = part == Part::train ? "micro_step" : "evaluate";
  if (model.shorter_histories.empty()) return {function};
  RowOptions options = rows(part);
  if (part == Part::train && settings.refits)
    std::ranges::copy(rows(Part::validation).files, std::back_inserter(options.files));
  return functions_for(function, shape(), *stream_rows(options));
}

Json Setup::digests_of_files() const {
  Json digests{{"training", digest_of_bytes(rows(Part::train).files)}};
  if (has(Part::validation)) digests["validation"] = digest_of_bytes(rows(Part::validation).files);
  return digests;
}

}  // namespace scoria::rows
