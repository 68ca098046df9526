#pragma once

// How a program is spread over ranks, and what one rank's part of it is.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/compiler/float8.h"
#include "engine/compiler/parallel/schedule.h"
#include "engine/compiler/plan.h"

namespace scoria::inline compiler {

// Ranks are numbered in this order of axes, with `tensor` varying fastest.
struct Mesh {
  int pipeline = 1, replicate = 1, shard = 1, context = 1, tensor = 1;
  // It adds no ranks. So many neighbours among the shard, context and tensor ranks share the experts out.
  int expert = 1;
  // The tensor ranks then do not count among those, and cut each expert as they do a dense layer.
  bool has_expert_tensor = false;

  int size() const { return pipeline * stage_size(); }
  int stage_size() const { return replicate * shard * context * tensor; }

  // Each gives the ranks that differ from `rank` only along its axes.
  RankGroup pipeline_group(int rank) const { return along(rank, stage_size(), pipeline); }
  RankGroup replica_group(int rank) const { return along(rank, shard * context * tensor, replicate); }
  RankGroup batch_group(int rank) const { return along(rank, context * tensor, replicate * shard); }
  RankGroup storage_group(int rank) const { return along(rank, tensor, shard * context); }
  RankGroup context_group(int rank) const { return along(rank, tensor, context); }
  RankGroup tensor_group(int rank) const { return along(rank, 1, tensor); }
  RankGroup expert_group(int rank) const { return along(rank, expert_stride(), expert); }
  // Those that own the same experts, and share out their storage.
  RankGroup expert_storage_group(int rank) const {
    return along(rank, expert_stride() * expert, expert_ranks() / expert);
  }
  // What `expert` must divide.
  int expert_ranks() const { return shard * context * tensor / expert_stride(); }

 private:
  int expert_stride() const { return has_expert_tensor ? tensor : 1; }
  static RankGroup along(int rank, int stride, int size) {
    return {rank - rank / stride % size * stride, stride, size};
  }
};

struct Recomputation {
  int every_nth_block = 0;    // 0: none.
  bool keeps_costly = false;  // Attention, sums over ranks and every second matmul are not computed again.
};

struct Layout {
  Mesh mesh;
  // Parameters whose rows the replicas share out. Ids travel to the rows, and no rank ever holds a whole one.
  std::set<std::string> tables;
  bool gathers_logits = false;  // In place of loss parallelism.
  bool rotates_keys = false;    // Under context parallelism, keys and values go round a ring, and are not gathered.
  bool regathers = true;  // Sharded weights are dropped after each block, and gathered again for its backward pass.
  bool overlaps_tensor = false;  // Two halves of each micro-batch take turns at their exchanges.
  bool gathers_float8 = false;
  bool keeps_state_on_host = false;
  Pipeline pipeline;
  Recomputation recomputation;
  std::optional<Float8Options> float8;

  // Whether a program runs as it was recorded.
  bool is_plain() const {
    return mesh.size() == 1 && !float8 && recomputation.every_nth_block == 0 && !keeps_state_on_host;
  }
};

// The part of a piece of state that one rank holds, if its plan has that state at all.
struct Shard {
  Dims whole, start;       // The part's own shape is that of the rank's state.
  bool is_primary = true;  // Of all ranks that hold this very part, this one saves it.
  int tensor_axis = kWhole;
};

struct RankProgram {
  Program program;
  std::map<std::string, Shard> shards;
};

// The named functions as `rank` runs them.
//
// Of an input with a batch, the rank's function takes only its own rows, of all of the pipeline's micro-batches in
// turn. Every rank gets all of each output: a scalar as its mean over those micro-batches, and anything else as their
// concatenation.
RankProgram partition(const Program& program, const std::vector<std::string>& functions, const Layout& layout, int rank,
                      const Target& target);

}  // namespace scoria::inline compiler
