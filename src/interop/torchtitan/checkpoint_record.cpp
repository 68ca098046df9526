#include "interop/torchtitan/checkpoint_record.h"

#include <algorithm>
#include <array>

namespace scoria::torchtitan {
namespace {

constexpr std::array<std::string_view, 3> kDataRuleNames{"every-file", "whole-split", "held-out"};

std::optional<SavedProgress> parse_progress(const Json& record) {
  SavedProgress saved{{record.at("step"), record.at("data_position"), record.at("corpus"), record.at("losses"),
                       record.at("grad_norms")},
                      record.at("model_only")};
  const auto* rule = std::ranges::find(kDataRuleNames, record.value("data_rule", "every-file"));
  if (saved.step < 0 || saved.data_position < 0 || rule == kDataRuleNames.end()) return std::nullopt;
  saved.data_rule = static_cast<DataRule>(rule - kDataRuleNames.begin());
  if (record.contains("initial")) saved.initial = record["initial"].get<std::string>();
  if (record.contains("files")) saved.digests = record["files"].get<std::map<std::string, std::string>>();
  return saved;
}

}  // namespace

std::optional<SavedProgress> progress_in(const Path& checkpoint) {
  if (!is_checkpoint_folder(checkpoint)) return std::nullopt;
  return read_record(checkpoint, "--checkpoint.load_step chooses an earlier checkpoint", parse_progress);
}

Json json_of(const JobProgress& progress, bool is_model_only) {
  Json record{{"step", progress.step},
              {"model_only", is_model_only},
              {"data_position", progress.data_position},
              {"corpus", progress.corpus},
              {"data_rule", kDataRuleNames.at(static_cast<size_t>(progress.data_rule))},
              {"losses", progress.losses},
              {"grad_norms", progress.grad_norms}};
  if (progress.initial) record["initial"] = *progress.initial;
  return record;
}

}  // namespace scoria::torchtitan
