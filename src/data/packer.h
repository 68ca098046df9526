#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/corpus.h"

namespace scoria::inline data {

// Of a split's documents. None is in both halves.
enum class Part : uint8_t { whole, first_half, second_half };
// From "all", "first-half" or "second-half".
Part part_named(std::string_view name);
const char* name_of(Part part);

// Packs documents into rows with no padding, by best fit from a pool. docs/data.md gives the rule.
class Packer {
 public:
  // The split must outlive it.
  Packer(const CorpusSplit& split, int64_t seq_len, Part part = Part::whole);

  // Fills `inputs.size() / seq_len` rows. The sequence of rows does not depend on how many a call takes.
  void next_batch(std::span<int32_t> inputs, std::span<int32_t> targets);
  // For the rows from here on.
  void set_length(int64_t seq_len) { row_.resize(seq_len + 1); }
  // From 1: the pass over the split that the latest chunk came from.
  int64_t epoch() const;

  // A few kilobytes of ASCII, from which `restore` continues with the very next row.
  std::string position() const;
  void restore(std::string_view position);

 private:
  void add_to_pool(int64_t arrival);
  int64_t document_of(int64_t arrival) const { return first_ + arrival % documents_; }
  void refill();
  void fill_row();

  const CorpusSplit* split_;
  Part part_;
  int64_t first_, documents_;
  std::vector<int32_t> row_;
  // Documents are numbered as they arrive, through all epochs.
  int64_t arrived_ = 0;
  std::set<std::pair<int64_t, int64_t>> pool_;  // Length and arrival number.
};

}  // namespace scoria::inline data
