#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/corpus.h"

namespace scoria {

// Packs documents into rows with no padding, by best fit from a pool. docs/data.md gives the rule.
class Packer {
 public:
  // The split must outlive it.
  Packer(const Split& split, int64_t seq_len);

  // Fills `inputs.size() / seq_len` rows. The sequence of rows does not depend on how many a call takes.
  void next_batch(std::span<int32_t> inputs, std::span<int32_t> targets);
  // From 1: the pass over the split that the latest chunk came from.
  int64_t epoch() const;

  // A few kilobytes of ASCII, from which `restore` continues with the very next row.
  std::string position() const;
  void restore(std::string_view position);

 private:
  void add_to_pool(int64_t arrival);
  void refill();
  void fill_row();

  const Split* split_;
  std::vector<int32_t> row_;
  // Documents are numbered as they arrive, through all epochs.
  int64_t arrived_ = 0;
  std::set<std::pair<int64_t, int64_t>> pool_;  // Length and arrival number.
};

}  // namespace scoria
