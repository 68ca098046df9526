#include <fmt/ranges.h>

#include "base/console.h"
#include "data/text_reader.h"
#include "tasks/text/settings.h"
#include "tools/research/inspection.h"
#include "tools/research/optimizer.h"
#include "tools/research/proposer.h"

namespace scoria::research {
namespace {

std::string literal(const HyperInfo& hyper, double value) {
  if (hyper.type == "bool") return value != 0 ? "true" : "false";
  return hyper.type == "int" ? std::to_string(std::llround(value)) : fmt::format("{}", value);
}

Setting setting_of(const RecipeFacts& recipe, const std::vector<HyperInfo>& hypers) {
  Setting setting;
  for (HyperInfo hyper : hypers) {
    hyper.value = value_of(recipe, hyper.name);
    setting.push_back(number_of(hyper));
  }
  return setting;
}

class HyperSearch final : public Proposer {
 public:
  HyperSearch(Workspace& workspace, const Devices& devices) : workspace_(workspace), device_(devices.description()) {
    const History& history = workspace.history();
    const Path source = workspace.freeze(history.best());
    for (const HyperInfo& hyper : history.best().recipe.hypers) {
      if (!is_searchable(hyper) || (hyper.name == text::kBatchHyper && is_batch_fixed(history.protocol))) continue;
      if (declaring_file(source, hyper.name).empty()) {
        warn("{} is left out of the search, since its default was not found in the text", hyper.name);
      } else {
        hypers_.push_back(hyper);
      }
    }
    if (hypers_.empty())
      refuse("{} has nothing to search\nGive a Hyper a range, as in {{\"lr\", 0.1, {{0.01, 1}}}}, or use --agent.",
             kRecipeFile);
  }

  std::optional<std::string> propose(const Path& folder, const Base& base) override {
    const auto guard = workspace_.hold();
    const SearchState state = state_at(base);
    const std::optional<Setting> setting = next_setting(state, workspace_.history().next_round + proposed_.size());
    if (!setting) {
      note("the search has tried every setting near the best");
      return std::nullopt;
    }
    proposed_.push_back(*setting);
    std::vector<std::string> changes;
    for (size_t i = 0; i < hypers_.size(); ++i) {
      const std::string &name = hypers_[i].name, value = literal(hypers_[i], (*setting)[i]);
      if ((*setting)[i] == state.best.setting[i]) continue;
      const Path file = declaring_file(folder, name);
      write_file(file, *with_default(read_text(file), name, value, workspace_.history().protocol.is_on_cpu()), false);
      changes.push_back(fmt::format("{} {} to {}", name, literal(hypers_[i], state.best.setting[i]), value));
    }
    return fmt::format("{}", fmt::join(changes, ", "));
  }

 private:
  static bool is_batch_fixed(const Protocol& protocol) { return protocol.steps > 0 || protocol.total_batch_size > 0; }

  static Path declaring_file(const Path& folder, const std::string& name) {
    for (const auto& [file, bytes] : files_in(folder)) {
      if (with_default(read_text(folder / file), name, "0", false)) return folder / file;
    }
    return {};
  }

  // Earlier loops' rounds count too, and an agent's, if they changed nothing but defaults.
  SearchState state_at(const Base& base) const {
    const History& history = workspace_.history();
    const Round& best = *std::ranges::find(history.rounds, base.round, &Round::number);
    const std::vector<double> scores = scores_of(history.runs_of(best.recipe.program, device_));
    SearchState state{.hypers = hypers_,
                      .best = {setting_of(best.recipe, hypers_), mean_of(scores), std::ssize(scores)},
                      .pending = proposed_,
                      .noise = history.noise_pool(device_).deviation()};
    for (const Round& round : history.rounds) {
      state.failures = round.number == best.number ? 0 : state.failures + 1;
      if (round.number == best.number || round.recipe.family != best.recipe.family || round.device != device_) continue;
      const Trial& trial =
          state.others.emplace_back(setting_of(round.recipe, hypers_),
                                    round.status == kCrash ? std::nullopt : std::optional(round.val_bpb), round.runs);
      std::erase(state.pending, trial.setting);
    }
    // What is left has no score yet, or failed before its values were known.
    std::erase(state.pending, state.best.setting);
    return state;
  }

  Workspace& workspace_;
  std::string device_;
  std::vector<HyperInfo> hypers_;
  std::vector<Setting> proposed_;
};

}  // namespace

std::unique_ptr<Proposer> make_search(Workspace& workspace, const Devices& devices) {
  return std::make_unique<HyperSearch>(workspace, devices);
}

}  // namespace scoria::research
