#include "tasks/text/trained_model.h"

#include <cmath>

#include "base/console.h"
#include "base/error.h"
#include "base/outputs.h"
#include "data/tokenizer_files.h"
#include "tasks/text/evaluation.h"
#include "tasks/text/initial_weights.h"
#include "tasks/text/language_model.h"
#include "tasks/text/report.h"
#include "train/merging.h"

namespace scoria::text {
namespace {

// The texts, by where a recipe.cpp in `folder` finds them.
std::map<Path, std::string> headers_to_export(const RecipeSource& recipe, const Path& folder) {
  std::map<Path, std::string> headers;
  for (const auto& [path, text] : recipe.files) {
    if (path == recipe.path) continue;
    const Path relative = Path(path).lexically_relative(Path(recipe.path).parent_path()).lexically_normal();
    if (relative.empty() || *relative.begin() == "..") {
      warn("{}: it is outside the recipe's folder, so it is not exported", path);
    } else if (relative == "recipe.cpp") {
      warn("{}: the exported recipe takes its name, so it is not exported", path);
    } else {
      headers[folder / relative] = text;
    }
  }
  return headers;
}

void merge_in_place(const Path& weights, const Adapters& adapters, const Metadata& metadata) {
  const StoredTensors tensors = merged([&] { return StoredTensors(weights); }, adapters);
  std::vector<TensorSource> sources;
  for (const std::string& name : tensors.names()) sources.push_back(tensors.source(name, DType::f32));
  write_safetensors(weights, sources, metadata);
}

}  // namespace

TrainedModel::TrainedModel(const Path& run, const std::string& precision, Device& device)
    : run_(run), checkpoint_(run), settings_(checkpoint_.record.settings), device_(device) {
  if (precision != "auto") settings_.precision = precision;
}

Session TrainedModel::load(Use use, const std::vector<std::string>& functions) {
  program_ = record(BuiltRecipe(kTextModel, settings_.recipe), settings_, use);
  Session session(compile(program_, device_.target(), functions), device_);
  load_state(checkpoint_.trained(), program_, {}, session, is_saved);
  return session;
}

Outcome TrainedModel::evaluate(const Path& data, std::optional<int64_t> eval_tokens, Part held_out) {
  check_range("--eval-tokens", eval_tokens, 1, int64_t{1} << 40);
  settings_.eval_tokens = eval_tokens.value_or(settings_.eval_tokens);
  const Corpus corpus(data.empty() ? Path(settings_.data) : data);
  if (data.empty() && corpus.digest() != settings_.corpus_digest) {
    refuse("{}: the corpus has changed since the run; name the one to use with --data", settings_.data);
  }
  const Vocabulary trained = Tokenizer::from_stored(checkpoint_.record.tokenizer).vocabulary();
  if (corpus.tokenizer().vocabulary().tokens != trained.tokens || corpus.tokenizer().bos() != trained.bos) {
    refuse(
        "{}: the corpus has another tokenizer than the run\nPrepare it with --tokenizer and the tokenizer.json from "
        "scoria export.",
        corpus.folder().string());
  }
  Session session = load(Use::scoring, {"evaluate"});
  const double val_bpb = text::evaluate(session, corpus, settings_, held_out, [] { return false; }).value();
  const Json result{{"val_bpb", val_bpb},
                    {"num_steps", checkpoint_.record.progress.step()},
                    {"device", device_.kind()},
                    {"precision", settings_.precision},
                    {"conditions", conditions_of(settings_, corpus, held_out, device_.description())}};
  return {fmt::format("{:<18}{:.6f}\n", "val_bpb:", val_bpb), to_text(result),
          std::isfinite(val_bpb) ? "" : "FAIL: the run has diverged"};
}

StoredModel TrainedModel::stored() const {
  checkpoint_.trained();
  return {std::make_shared<BuiltRecipe>(kTextModel, settings_.recipe), settings_,
          Tokenizer::from_stored(checkpoint_.record.tokenizer), std::make_shared<StoredTensors>(checkpoint_.path)};
}

Outcome TrainedModel::export_to(const Path& folder) {
  // Planning `init` gives every parameter a place; it is not run.
  Session session = load(Use::scoring, {"init", "export"});
  if (program_.find("export") != nullptr) session.run("export");
  make_directories(folder);
  const Path weights = folder / "model.safetensors";
  std::vector<Path> files{weights, folder / "config.json", folder / "recipe.cpp"};
  const std::map<Path, std::string> headers = headers_to_export(settings_.recipe, folder);
  for (const auto& [file, text] : headers) files.push_back(file);
  std::vector<Path> replaced = files;
  replaced.insert(replaced.end(), {folder / "tokenizer.json", folder / "tokenizer.tiktoken"});
  for (const char* name : kTokenizerCompanions) replaced.push_back(folder / name);
  const std::string role = role_of_run_export(run_);
  for (const Path& file : replaced) require_replaceable(file, role);
  const Tokenizer tokenizer = Tokenizer::from_stored(checkpoint_.record.tokenizer);
  Metadata metadata = identity_of(tokenizer);
  metadata["format"] = "pt";
  write_safetensors(weights, own_tensors(program_, {}, session, is_parameter), metadata);
  if (settings_.adapters.rank > 0) merge_in_place(weights, settings_.adapters, metadata);
  Json config{{"vocab_size", settings_.vocab},
              {"bos_token_id", tokenizer.bos()},
              {"seq_len", settings_.seq_len},
              {"num_steps", checkpoint_.record.progress.step()},
              {"hyperparameters", hyperparameters_of(program_)}};
  write_file(files[1], config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  write_file(files[2], settings_.recipe.files.at(settings_.recipe.path));
  for (const auto& [file, text] : headers) {
    make_directories(file.parent_path());
    write_file(file, text);
  }
  for (const Path& file : tokenizer.export_to(folder)) files.push_back(file);
  for (const Path& file : files) remember_output(file, role);
  return outcome_of_export(files);
}

// Another run's export may be all that is left of that run. The first loss tells apart runs that had one folder.
std::string role_of_run_export(const Path& run) {
  const std::vector<double> losses = RunCheckpoint(run).record.progress.losses;
  return fmt::format("export of {} from {}", std::filesystem::canonical(run).string(), losses.empty() ? 0 : losses[0]);
}

Outcome outcome_of_export(const std::vector<Path>& files) {
  std::string text;
  for (const Path& file : files) text += file.string() + "\n";
  return {text, to_text({{"files", std::vector<std::string>(files.begin(), files.end())}})};
}

}  // namespace scoria::text
