#include "tasks/rows/demo.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <span>

#include "base/hash.h"

namespace scoria::rows {
namespace {

// Wide rows come in smaller numbers.
constexpr int64_t kMostValues = 1 << 25;

class Generator {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the demo is the same each time.
  explicit Generator(const RowShape& shape) : shape_(shape), fields_(shape.all_fields()) {}

  // Each id and each dense value moves the odds of each label.
  std::string ranking_row() {
    std::string line;
    std::vector<double> logits(shape_.labels.size(), -0.5);
    const double strength = 8 / std::sqrt(static_cast<double>(fields_.size()) + shape_.dense);
    const auto count = [&](int64_t feature, double value) {
      for (size_t task = 0; task < logits.size(); ++task) logits[task] += strength * value * effect(feature, task);
    };
    for (int i = 0; i < shape_.dense; ++i) {
      const double value = std::floor(1000 * uniform()) / 1000;
      line += fmt::format(" {}:{}", shape_.dense_name, value);
      count(-1 - i, 2 * value - 1);
    }
    const int64_t length = shape_.fields.empty() ? 1 : 1 + below(kChoices);  // Of all histories.
    for (int64_t slot = 0; const RowField& field : fields_) {
      const int64_t ids = std::max<int64_t>(field.count - 1, 1), own = std::max<int64_t>(ids / std::ssize(fields_), 1);
      const int64_t given = field.is_history() ? std::min<int64_t>(length, field.length) : field.length;
      for (int64_t i = 0; i < given; ++i) {
        const int64_t id = std::min(1 + (slot * own + skewed(own)) % ids, field.count - 1);
        line += fmt::format(" {}:{}", field.name, id);
        count(id, 1 / std::sqrt(given));
      }
      ++slot;
    }
    for (size_t task = 0; task < logits.size(); ++task)
      line += fmt::format(" {}:{:d}", shape_.labels[task], uniform() < 1 / (1 + std::exp(-logits[task])));
    return line.substr(1) + "\n";
  }

  // A user chooses from two of the groups that items fall into.
  std::vector<int64_t> choices() {
    const int64_t groups = std::min<int64_t>(40, shape_.ids - 1);
    const std::array<int64_t, 2> liked{below(groups), below(groups)};
    std::vector<int64_t> items(kChoices);
    for (int64_t& item : items) {
      const int64_t group = liked.at(below(2));
      item = 1 + group + groups * skewed((shape_.ids - 1) / groups);
    }
    return items;
  }

  static constexpr int64_t kChoices = 20;

 private:
  // From -0.5 to 0.5.
  static double effect(int64_t feature, size_t task) {
    return static_cast<double>(hash64(fmt::format("{} {}", feature, task)) % 1001) / 1000 - 0.5;
  }

  double uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  int64_t skewed(int64_t count) { return static_cast<int64_t>(std::pow(count + 1, uniform())) - 1; }

  const RowShape& shape_;
  std::vector<RowField> fields_;
  std::mt19937_64 random_;
};

std::string history_row(const std::vector<int64_t>& items) {
  constexpr size_t kHeldOut = 4;
  std::string line;
  for (size_t i = 0; i < items.size(); ++i)
    line += fmt::format(" {}:{}", i + kHeldOut < items.size() ? "hist_item" : "eval_item", items[i]);
  return line.substr(1) + "\n";
}

}  // namespace

void write_demo(const RowShape& shape, int64_t rows, const Path& folder) {
  Generator generator(shape);
  std::string training, test;
  rows = std::min(rows, kMostValues / (shape.slots + shape.dense));
  const int64_t users = std::max<int64_t>(rows / Generator::kChoices, 4);
  if (shape.window > 0) {
    for (int64_t line = 0; line < users / shape.window + 1; ++line)
      training += fmt::format("{}\n", fmt::join(generator.choices(), " "));
    for (int64_t line = 0; line < users / 4; ++line) {
      const std::vector<int64_t> words = generator.choices();
      test += fmt::format("{}\n", fmt::join(std::span(words).first(shape.slots + 1), " "));
    }
  } else if (shape.is_retrieval()) {
    for (int64_t user = 0; user < users; ++user) {
      const std::vector<int64_t> items = generator.choices();
      for (size_t time = 0; time < items.size(); ++time) training += fmt::format("{},{},{}\n", user, items[time], time);
    }
    for (int64_t user = 0; user < users / 4; ++user) test += history_row(generator.choices());
  } else {
    for (int64_t row = 0; row < rows; ++row) training += generator.ranking_row();
    for (int64_t row = 0; row < rows / 4; ++row) test += generator.ranking_row();
  }
  write_file(folder / kDemoTraining, training, /*durable=*/false);
  write_file(folder / kDemoTest, test, /*durable=*/false);
}

}  // namespace scoria::rows
