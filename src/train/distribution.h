#pragma once

#include <functional>

#include "base/json.h"
#include "engine/compiler/parallel/layout.h"

namespace scoria::inline train {

// Which layers round their operands to 8 bits, and how.
struct Float8Choice {
  std::string scaling;                           // tensorwise, rowwise or rowwise_with_gw_hp. Empty for none.
  std::vector<std::string> exceptions;           // Parts of the layers' names.
  bool has_linears = true, has_experts = false;  // The scaling and the exceptions are the linear layers'.

  bool operator==(const Float8Choice&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Float8Choice, scaling, exceptions, has_linears, has_experts)

// How a run is spread over ranks. But for float8, none of it changes the results beyond rounding.
struct Distribution {
  Layout layout;  // Without its pipeline and its float8, which follow from the model.
  std::function<Pipeline(int blocks, int micro_batches)> cut_pipeline;
  int micro_batches = 1;  // That go through a pipeline in one call.
  Float8Choice float8;
  bool emulates_float8 = false;
  // What `exceptions` call a weight's layer, if not by the weight's name. Empty if it is no layer's.
  std::string (*name_of_layer)(const std::string& weight) = nullptr;

  const Mesh& mesh() const { return layout.mesh; }
  // The ranks that share out a micro-batch.
  int batch_ranks() const { return mesh().replicate * mesh().shard; }
  Layout layout_for(const Program& program) const;
};

// Which of the rows of a call a rank feeds.
struct RowShare {
  int member = 0, members = 1;
  int micro_batches = 1;  // That one call takes.

  // Of the call's `rows`, in the order of the rank's input.
  std::vector<int64_t> own_rows(int64_t rows) const;
};
RowShare row_share(const Layout& layout, int rank);

// "native", "emulated" or "off".
std::string float8_on(const Layout& layout, const Target& target);

// "8 ranks: replicate 2 x shard 4".
std::string description_of(const Mesh& mesh);

}  // namespace scoria::inline train
