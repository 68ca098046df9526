#include "tasks/text/initial_weights.h"

#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "tasks/text/run_folder.h"
#include "train/merging.h"

namespace scoria::text {
namespace {

constexpr const char* kVocabularyKey = "scoria.vocabulary";

// The same whichever kind of file the tokenizer was read from.
std::string vocabulary_digest(const Tokenizer& tokenizer) {
  Digest all;
  for (const std::string& token : tokenizer.vocabulary().tokens) all.add(fmt::format("{} {}", token.size(), token));
  all.add(std::to_string(tokenizer.bos()));
  return all.finish();
}

// Empty for weights that lie alone.
Path checkpoint_of(const SafetensorsFile& file) {
  if (has_record(file)) return file.path();
  return holds_recipe(file.path().parent_path()) ? file.path().parent_path() : Path();
}

// Nothing for weights from elsewhere that lie alone.
std::optional<std::string> vocabulary_trained_with(const SafetensorsFile& file) {
  if (file.metadata().contains(kVocabularyKey)) return file.metadata().at(kVocabularyKey);
  if (const Path checkpoint = checkpoint_of(file); !checkpoint.empty())
    return vocabulary_digest(Tokenizer::from_stored(RunCheckpoint(checkpoint).record.tokenizer));
  const Path beside = file.path().parent_path() / "tokenizer.json";
  if (!file.path().filename().string().starts_with("model") || !std::filesystem::exists(beside)) return std::nullopt;
  return vocabulary_digest(Tokenizer::load(beside));
}

}  // namespace

Metadata identity_of(const Tokenizer& tokenizer) { return {{kVocabularyKey, vocabulary_digest(tokenizer)}}; }

void require_fit_to_start_from(const Path& weights, const Program& program, const Tokenizer& tokenizer,
                               const Adapters& adapters) {
  const StoredTensors tensors(weights);
  const Path checkpoint = checkpoint_of(tensors.first_file());
  if (const Adapters theirs = checkpoint.empty() ? Adapters() : RunCheckpoint(checkpoint).record.settings.adapters;
      theirs.rank > 0 && theirs != adapters) {
    refuse(
        "{}: it was trained with the LoRA keys {}\nGive the same ones, or start from its export, which has them "
        "merged.",
        weights.string(), to_text(theirs));
  }
  if (const auto theirs = vocabulary_trained_with(tensors.first_file());
      theirs && theirs != vocabulary_digest(tokenizer)) {
    refuse(
        "{}: these weights were trained with another tokenizer than this corpus has\nPrepare the text with --tokenizer "
        "and the tokenizer.json of their export.",
        weights.string());
  }
  std::set<std::string> known;
  for (const StateInfo& state : program.state) known.insert(state.name);
  // A checkpoint also has the state of its optimizer, which may have been another, under each parameter's name.
  const bool has_optimizer = !checkpoint.empty();
  for (const std::string& name : tensors.names()) {
    if (known.contains(name) || (has_optimizer && known.contains(name.substr(0, name.rfind('.')))) ||
        name.starts_with(kLossScale))
      continue;
    refuse(
        "{}: the model has no '{}', so these weights are another model's\nGive the recipe and the --set values that "
        "they were trained with.",
        weights.string(), name);
  }
}

}  // namespace scoria::text
