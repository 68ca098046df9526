#include <scoria/optim.h>

#include <fmt/ranges.h>

#include <charconv>
#include <map>
#include <set>

#include "base/text.h"
#include "engine/graph/build.h"
#include "engine/nn/adam_rule.h"

namespace scoria {
namespace {

struct Group {
  std::string pattern;
  double lr = 0;
  AdamOptions adam;
  // Its rate is AdamW's unless it is given, so its steps must be as large as AdamW's.
  MuonOptions muon{.matches_adamw = true};
  bool is_muon = false;
};

class GroupReader {
 public:
  explicit GroupReader(std::string_view text) : text_(trimmed(text)) {
    std::vector<std::string> words = split(text_, ' ');
    std::erase(words, "");
    if (words.size() < 2) fault("it needs a pattern and then settings, as in '*norm.weight weight_decay=0'");
    pattern_ = words[0];
    for (const std::string& word : std::span(words).subspan(1)) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) fault(fmt::format("'{}' is not NAME=VALUE", word));
      if (!settings_.emplace(word.substr(0, equals), word.substr(equals + 1)).second)
        fault(fmt::format("it has {} twice", word.substr(0, equals)));
    }
  }

  Group over(Group group) {
    constexpr double kAny = 1e30, kBelowOne = 0.999999;
    group.pattern = pattern_;
    const std::string name = choice("name", {"AdamW", "Adam", "Muon"}, group.adam.decoupled ? "AdamW" : "Adam");
    group.is_muon = name == "Muon";
    group.adam.decoupled = name == "AdamW";
    take("lr", group.lr, kAny);
    take("weight_decay", group.adam.weight_decay, kAny);
    if (group.is_muon) {
      group.muon.weight_decay = group.adam.weight_decay;
      take("momentum", group.muon.momentum, kBelowOne);
      group.muon.matches_adamw =
          choice("adjust_lr_fn", {"match_rms_adamw", "original"}, "match_rms_adamw") != "original";
    } else {
      take("beta1", group.adam.beta1, kBelowOne);
      take("beta2", group.adam.beta2, kBelowOne);
      take("eps", group.adam.epsilon, kAny);
    }
    if (!settings_.empty())
      fault(fmt::format("{} has no {}; it takes {}", name, settings_.begin()->first, fmt::join(known_, ", ")));
    return group;
  }

 private:
  [[noreturn]] void fault(const std::string& cause) const { reject("the optimizer's group '{}': {}", text_, cause); }

  std::optional<std::string> given(const char* key) {
    known_.push_back(key);
    const auto entry = settings_.extract(key);
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  }

  void take(const char* key, double& number, double most) {
    const std::optional<std::string> text = given(key);
    if (!text) return;
    const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
    const bool fits = error == std::errc() && *end == '\0' && number >= 0 && number <= most;
    if (!fits) fault(fmt::format("{} must be a number from 0 to {}", key, most));
  }

  std::string choice(const char* key, const std::vector<std::string>& choices, const char* usual) {
    const std::string word = lower_case(given(key).value_or(usual));
    for (const std::string& one : choices) {
      if (lower_case(one) == word) return one;
    }
    fault(fmt::format("{} must be one of {}", key, fmt::join(choices, ", ")));
  }

  std::string text_, pattern_;
  std::map<std::string, std::string> settings_;
  std::vector<const char*> known_;
};

}  // namespace

void update_groups(Params params, const char* groups, double lr, Tensor schedule, const AdamOptions& options,
                   Site site) {
  const At at(site);
  if (params.begin() == params.end()) return;
  // All groups share the count, so a run may resume with other groups.
  const Tensor count = count_adam_step(params, options);
  std::set<int> taken;
  const auto update = [&](const Group& group, Params matched) {
    std::vector<Param> own;
    for (const Param p : matched) {
      if (taken.insert(p.index()).second) own.push_back(p);
    }
    const Params members = Recorder::current().make_params(own);
    group.is_muon ? muon(members, group.lr * schedule, group.muon, site)
                  : adam_at_step(members, group.lr * schedule, count, group.adam);
    return own.size();
  };
  const Group usual{.lr = lr, .adam = options};
  for (const std::string& text : split(groups, ',')) {
    const Group group = GroupReader(text).over(usual);
    if (update(group, params.matching(group.pattern.c_str())) == 0)
      reject("the optimizer's group '{}' matches no parameter that an earlier group has left; they have names like {}",
             group.pattern, params.begin()[(params.end() - params.begin()) / 2].name());
  }
  update(usual, params);
}

}  // namespace scoria
