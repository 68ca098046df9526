#include "tools/research/curve.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/json.h"

namespace scoria::research {
namespace {

constexpr int kPoints = 50;
constexpr double kEarliestStop = 1.0 / 3, kLatestStop = 0.9, kLead = 3, kMargin = 1.02;
// The first few losses are those of the initial weights.
constexpr size_t kFewestSteps = 4;

std::array<double, 2> centre_of(std::span<const std::array<double, 2>> points) {
  std::array<double, 2> centre{};
  for (const auto& point : points) {
    for (const int axis : {0, 1}) centre[axis] += point[axis] / static_cast<double>(points.size());
  }
  return centre;
}

// The higher of the two points around it, since single batches vary.
double loss_near(const Curve& curve, double progress) {
  const auto after = std::ranges::find_if(curve, [&](const auto& point) { return point[0] > progress; });
  if (after == curve.begin()) return INFINITY;
  return std::max((*std::prev(after))[1], after == curve.end() ? 0 : (*after)[1]);
}

}  // namespace

bool StepReader::read() {
  const size_t before = steps_.size();
  while (const std::optional<std::string> line = events_.next()) {
    const Json event = try_parse_json(*line);
    const auto has_number = [&](const char* key) { return event.contains(key) && event[key].is_number(); };
    if (!std::ranges::all_of(std::array{"loss", "progress", "seconds", "epoch"}, has_number) ||
        event.value("event", Json()) != "step" || !event["epoch"].is_number_integer())
      continue;
    if (event["epoch"].get<double>() >= 0x1p63) continue;  // Past what int64_t holds.
    steps_.push_back({event.at("progress").get<double>(), event.at("loss").get<double>()});
    epoch_ = event.at("epoch");
    seconds_ += event.at("seconds").get<double>();
  }
  return steps_.size() > before;
}

Curve thinned(const Curve& steps) {
  Curve curve;
  const auto bin = [](const auto& point) { return std::trunc(point[0] * kPoints); };
  for (auto first = steps.begin(); first != steps.end();) {
    const auto end = std::find_if(first, steps.end(), [&](const auto& point) { return bin(point) != bin(*first); });
    for (double& value : curve.emplace_back(centre_of({first, end}))) value = std::round(value * 1e4) / 1e4;
    first = end;
  }
  return curve;
}

bool is_hopeless(const Curve& steps, const std::vector<Curve>& incumbent) {
  if (incumbent.empty() || steps.size() < kFewestSteps) return false;
  if (steps.back()[0] < kEarliestStop || steps.back()[0] > kLatestStop) return false;
  const std::array<double, 2> recent = centre_of(std::span(steps).last(std::max<size_t>(steps.size() / 4, 2)));
  return std::ranges::all_of(
      incumbent, [&](const Curve& curve) { return recent[1] > kMargin * loss_near(curve, recent[0] / kLead); });
}

}  // namespace scoria::research
