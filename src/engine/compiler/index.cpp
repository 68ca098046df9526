#include "engine/compiler/index.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace scoria::inline compiler {

Index Index::variable(const std::string& name, int64_t count) {
  Index index;
  if (count > 1) index.terms_.push_back({name, 1, count - 1, name == "l"});
  return index;
}

Index Index::lane(int lanes) { return variable("l", lanes); }

Index Index::operator+(const Index& other) const {
  Index sum = *this;
  sum.constant_ += other.constant_;
  for (const Term& term : other.terms_) {
    const auto same = std::ranges::find(sum.terms_, term.atom, &Term::atom);
    if (same == sum.terms_.end()) {
      sum.terms_.push_back(term);
    } else {
      same->scale += term.scale;
    }
  }
  std::erase_if(sum.terms_, [](const Term& term) { return term.scale == 0; });
  return sum;
}

Index Index::operator*(int64_t factor) const {
  if (factor == 0) return Index();
  Index scaled = *this;
  scaled.constant_ *= factor;
  for (Term& term : scaled.terms_) term.scale *= factor;
  return scaled;
}

int64_t Index::largest() const {
  int64_t total = constant_;
  for (const Term& term : terms_) total += term.scale * term.largest;
  return total;
}

std::pair<Index, Index> Index::separate(int64_t unit) const {
  Index high(constant_ / unit), low(constant_ % unit);
  for (const Term& term : terms_) {
    const bool divides = term.scale % unit == 0;
    (divides ? high : low)
        .terms_.push_back({term.atom, divides ? term.scale / unit : term.scale, term.largest, term.uses_lane});
  }
  return {high, low};
}

int64_t Index::clean_factor(int64_t divisor) const {
  int64_t best = 1;
  for (const Term& term : terms_) {
    const int64_t factor = std::gcd(divisor, term.scale);
    if (factor > best && separate(factor).second.largest() < factor) best = factor;
  }
  return best;
}

Index Index::opaque(char operation, int64_t divisor, int64_t largest) const {
  Index index;
  index.terms_.push_back(
      {fmt::format("Signed(Unsigned({}) {} {})", text(), operation, divisor), 1, largest, lanes() != Lanes::same});
  return index;
}

Index Index::operator/(int64_t divisor) const {
  const auto [quotient, rest] = separate(divisor);
  if (rest.largest() < divisor) return quotient;
  const int64_t factor = rest.clean_factor(divisor);
  if (factor > 1) return quotient + rest.separate(factor).first / (divisor / factor);
  return quotient + rest.opaque('/', divisor, rest.largest() / divisor);
}

Index Index::operator%(int64_t divisor) const {
  Index rest = separate(divisor).second;
  if (rest.largest() < divisor) return rest;
  const int64_t factor = rest.clean_factor(divisor);
  if (factor == 1) return rest.opaque('%', divisor, divisor - 1);
  const auto [high, low] = rest.separate(factor);
  return high % (divisor / factor) * factor + low;
}

Index Index::restrided(const Dims& shape, const Dims& strides) const {
  Index result;
  int64_t inner = 1;
  for (auto axis = std::ssize(shape) - 1; axis >= 0;) {
    // Axes that step evenly from one into the next count as one.
    int64_t extent = 1, stride = 0;
    for (; axis >= 0 && (extent == 1 || shape[axis] == 1 || strides[axis] == stride * extent); --axis) {
      if (extent == 1) stride = strides[axis];
      extent *= shape[axis];
    }
    if (stride != 0) result = result + (axis < 0 ? *this / inner : *this / inner % extent) * stride;
    inner *= extent;
  }
  return result;
}

Index::Lanes Index::lanes() const {
  Lanes result = Lanes::same;
  for (const Term& term : terms_) {
    if (!term.uses_lane) continue;
    if (term.atom != "l" || term.scale != 1) return Lanes::scattered;
    result = Lanes::consecutive;
  }
  return result;
}

Index Index::first_lane() const {
  Index first = *this;
  std::erase_if(first.terms_, [](const Term& term) { return term.atom == "l"; });
  return first;
}

int64_t Index::alignment(int64_t most) const {
  int64_t result = std::gcd(most, constant_);
  for (const Term& term : terms_) result = std::gcd(result, term.scale);
  return result;
}

std::string Index::text() const {
  std::vector<Term> sorted = terms_;
  std::ranges::sort(sorted, std::greater(), [](const Term& term) { return std::tie(term.scale, term.atom); });
  std::string text;
  for (const Term& term : sorted) {
    text += (text.empty() ? "" : " + ") + term.atom + (term.scale == 1 ? "" : fmt::format(" * {}", term.scale));
  }
  if (text.empty()) return std::to_string(constant_);
  return constant_ == 0 ? text : fmt::format("{} + {}", text, constant_);
}

}  // namespace scoria::inline compiler
