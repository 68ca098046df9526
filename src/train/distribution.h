#pragma once

// How a recipe's run is spread over ranks. None of it changes the run's results beyond rounding.

#include <functional>

#include "engine/compiler/parallel/layout.h"
#include "train/settings.h"

namespace scoria {

struct Distribution {
  Layout layout;  // Without its pipeline and its float8, which follow from the recipe.
  bool emulates_float8 = false;
  std::function<Pipeline(int blocks, int micro_batches)> cut_pipeline;
  std::vector<std::string> remarks;  // For the user, once.

  // The micro-batches of a step are a pipeline's too. Unless the user has chosen their size, this makes them small
  // enough to fill it. Refuses sizes that the ranks cannot share out.
  void fit_batch(RunSettings& settings, bool may_shrink) const;
  Layout layout_for(const Program& program, const RunSettings& settings) const;
};

// Which of the rows of a call a rank feeds.
struct RowShare {
  int member = 0, members = 1;
  int micro_batches = 1;  // That one call takes.

  // Of the call's `rows`, in the order of the rank's input.
  std::vector<int64_t> own_rows(int64_t rows) const;
};
RowShare row_share(const Layout& layout, int rank);

// The weights of 2 axes, with sizes that the 8-bit kernels take, of which `is_wanted` takes the name.
std::set<int> float8_weights(const Program& program, const std::function<bool(const std::string&)>& is_wanted);
Float8Options::Scaling float8_scaling_named(const std::string& name);
// "native", "emulated" or "off".
std::string float8_on(const Layout& layout, const Target& target);

constexpr std::string_view kEmulatedFloat8 =
    "float8 is emulated here: values are rounded to 8 bits and multiplied in wider ones, so it gains no speed";

// "8 ranks: replicate 2 x shard 4".
std::string description_of(const Mesh& mesh);

}  // namespace scoria
