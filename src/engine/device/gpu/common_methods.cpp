#include "engine/device/gpu/common_methods.h"

#include <algorithm>

#include "base/hash.h"

namespace scoria::gpu {

std::map<std::string, std::string> common_methods(const std::vector<OwnMethods>& by_rank) {
  std::map<std::string, std::string> methods;
  for (const bool has_dropped : {true, false}) {
    for (const OwnMethods& choices : by_rank) {
      for (const auto& [operation, choice] : choices) {
        if (choice.has_dropped_any == has_dropped) methods.try_emplace(operation, choice.name);
      }
    }
  }
  return methods;
}

void agree_on_methods(World& world, const std::vector<const Launch*>& launches, const Target& target,
                      const GemmLibraries& libraries, std::vector<Choice>& choices) {
  std::vector<std::string> operations;
  OwnMethods own;
  for (size_t i = 0; i < launches.size(); ++i) {
    const Method best_guess = methods_for(*launches[i], target, {}).front();
    operations.push_back(digest(std::to_string(launches[i]->instances) + best_guess.kernels.front().text));
    own[operations.back()] = {choices[i].method.name, !choices[i].problems.empty()};
  }
  const std::map<std::string, std::string> common = common_methods(world.all_gather(own));
  for (size_t i = 0; i < launches.size(); ++i) {
    const std::string& wanted = common.at(operations[i]);
    // What failed on this GPU must not come back.
    if (wanted == choices[i].method.name || !choices[i].problems.empty()) continue;
    const std::vector<Method> methods = methods_for(*launches[i], target, libraries);
    if (const auto found = std::ranges::find(methods, wanted, &Method::name); found != methods.end())
      choices[i].method = *found;
  }
}

}  // namespace scoria::gpu
