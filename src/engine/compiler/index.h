#pragma once

#include <string>
#include <vector>

#include "engine/graph/types.h"

namespace scoria::inline compiler {

// An element's position as a function of a kernel's loop variables: a constant plus multiples of atoms. It knows each
// atom's range, and so drops the divisions and remainders that views cause wherever they cannot matter.
class Index {
 public:
  explicit Index(int64_t constant = 0) : constant_(constant) {}
  // Runs from 0 to count - 1.
  static Index variable(const std::string& name, int64_t count);
  // The position within a vector; its name is `l`.
  static Index lane(int lanes);

  Index operator+(const Index& other) const;
  Index operator*(int64_t factor) const;
  // These need a value that is never negative.
  Index operator/(int64_t divisor) const;
  Index operator%(int64_t divisor) const;
  // Takes this as a position in a dense tensor of `shape`, and gives the same element's under other strides.
  Index restrided(const Dims& shape, const Dims& strides) const;

  enum class Lanes : uint8_t { same, consecutive, scattered };
  Lanes lanes() const;
  Index first_lane() const;
  int64_t constant() const { return constant_; }
  bool is_constant() const { return terms_.empty(); }
  // The largest divisor of `most` that always divides it.
  int64_t alignment(int64_t most) const;
  // As C++. Equal sums have equal text.
  std::string text() const;

 private:
  struct Term {
    std::string atom;
    int64_t scale, largest;  // The atom runs from 0 to `largest`.
    bool uses_lane;
  };

  int64_t largest() const;
  // (high, low) with this = high * unit + low.
  std::pair<Index, Index> separate(int64_t unit) const;
  // The largest factor of `divisor` that the terms which it does not divide add up to less than.
  int64_t clean_factor(int64_t divisor) const;
  Index opaque(char operation, int64_t divisor, int64_t largest) const;

  std::vector<Term> terms_;
  int64_t constant_;
};

}  // namespace scoria::inline compiler
