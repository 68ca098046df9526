// Applies the passes for each axis of the mesh, in the order that lets each ignore the later ones.
#include <algorithm>

#include "engine/compiler/parallel/rank_passes.h"
#include "engine/compiler/parallel/sharding.h"
#include "engine/compiler/parallel/tensor_axes.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/roles.h"

namespace scoria::inline compiler {
namespace {

class Partitioner {
 public:
  Partitioner(const Program& program, const Layout& layout, int rank, const Target& target)
      : program_(program),
        layout_(layout),
        mesh_(layout.mesh),
        rank_(rank),
        target_(target),
        stage_(member_of(mesh_.pipeline_group(rank))),
        tensor_(member_of(mesh_.tensor_group(rank))),
        storage_(member_of(mesh_.storage_group(rank))),
        stages_(program.state.size()) {
    result_.program = {.precision = program.precision,
                       .int16_functions = program.int16_functions,
                       .hypers = program.hypers,
                       .files = program.files,
                       .is_scheduled = true};
    const auto trained = [&] { return simplify(*program.find(program.training_function)); };
    if (mesh_.pipeline > 1) stages_ = stages_of_state(program, trained(), layout.pipeline);
    const std::set<int> of_batch = mesh_.replicate == mesh_.size() ? find_batch_state(program) : std::set<int>();
    const std::vector<int> axes = mesh_.tensor > 1 ? choose_tensor_axes(program, trained(), mesh_.tensor)
                                                   : std::vector<int>(program.state.size(), kWhole);
    for (int i = 0; i < std::ssize(program.state); ++i) {
      const int parameter = program.state[i].parameter;
      place_state(program.state[i], stages_[i], axes[parameter >= 0 ? parameter : i], of_batch.contains(i));
    }
  }

  void add(const Function& recorded) {
    Function function = simplify(recorded);
    const bool is_on_batch = first_input_with(function, AxisRole::batch) != nullptr;
    if (layout_.float8 && is_on_batch) function = use_float8(function, *layout_.float8, program_.precision, target_);
    function = choose_types(function, program_.precision, target_);
    result_.program.functions.push_back(is_on_batch ? on_batch(std::move(function)) : on_state(std::move(function)));
  }

  RankProgram finish() { return std::move(result_); }

 private:
  Membership member_of(RankGroup group, bool is_zigzag = false) const {
    return {group, group.member(rank_), is_zigzag};
  }

  // `tensor_axis` is that of the parameter.
  void place_state(StateInfo state, int stage, int tensor_axis, bool is_of_batch) {
    Shard shard{state.shape, Dims(state.shape.size())};
    const bool follows_parameter = state.kind == StateKind::parameter ||
                                   (state.parameter >= 0 && state.shape == program_.state[state.parameter].shape);
    const auto cut = [&](const Membership& members, const Placement& placement) {
      if (placement.is_sharded()) shard.start[placement.split.axis] += members.start(placement);
      shard.is_primary &= placement.is_sharded() || members.member == 0;
      state.shape = members.local_shape(state.shape, placement);
      // A gradient that is not cut stays a term of the sum until the update.
      return state.is_gradient_sum && !placement.is_sharded() ? kPartial : placement;
    };
    const bool is_cut = follows_parameter && tensor_axis != kWhole;
    by_tensor_.push_back(cut(tensor_, is_cut ? tensor_.along(state.shape, tensor_axis) : Placement()));
    if (by_tensor_.back().is_sharded()) shard.tensor_axis = tensor_axis;
    by_storage_.push_back(cut(storage_, follows_parameter ? storage_.along(state.shape, 0) : Placement()));
    const Membership replicas = member_of(mesh_.replica_group(rank_));
    const bool is_table =
        follows_parameter &&
        layout_.tables.contains(state.parameter >= 0 ? program_.state[state.parameter].name : state.name);
    by_replica_.push_back(cut(replicas, is_table || is_of_batch ? replicas.along(state.shape, 0) : Placement()));
    owners_.push_back(stage == kEveryone ? kEveryone : layout_.pipeline.rank_of_stage(stage));
    shard.is_primary &= std::max(owners_.back(), 0) == stage_.member;
    result_.shards[state.name] = shard;
    result_.program.state.push_back(state);
  }

  Function on_batch(Function function) const {
    if (mesh_.tensor > 1) function = with_positions_marked(std::move(function));
    function = shard(function, {member_of(mesh_.batch_group(rank_)), by_replica_, AxisRole::batch});
    function = shard(function, {.members = member_of(mesh_.context_group(rank_), /*is_zigzag=*/true),
                                .state = by_replica_,
                                .cuts = AxisRole::position,
                                .rotates_keys = layout_.rotates_keys});
    // Blocks of the batch would each need every exchange again, or else hold all weights at once.
    Target target = target_;
    const bool is_gathering = storage_.group.size > 1 && layout_.regathers;
    if (is_gathering || mesh_.pipeline * mesh_.context * mesh_.tensor > 1) target.batch_block_rows = 0;
    // The logits are blocked before they are cut, so that ranks with uneven parts agree on the blocks.
    target.transient_bytes *= layout_.gathers_logits ? 1 : mesh_.tensor;
    function = shard(block_transients(std::move(function), program_.precision, target),
                     {.members = tensor_,
                      .state = by_tensor_,
                      .sequence_type = program_.precision,
                      .gathers_logits = layout_.gathers_logits});
    function = block_batch(recompute_blocks(function, layout_.recomputation), target);
    // To copy weights, sharded storage would have to gather them before their turn.
    if (target.gpu) function = recompute(arrange_matmuls(function, /*may_copy_weights=*/storage_.group.size == 1));
    function = run_in_stages(program_, function, layout_.pipeline, stages_, stage_);
    std::vector<Placement> stored = by_storage_;
    std::ranges::replace(stored, kPartial, Placement());
    return gather_weights(program_, function, {storage_, stored, layout_.regathers, layout_.gathers_float8});
  }

  Function on_state(Function function) const {
    function = shard(function, {tensor_, by_tensor_});
    function = shard(function, {storage_, by_storage_});
    function = shard(function, {member_of(mesh_.replica_group(rank_)), by_replica_});
    return accumulate_in_place(keep_own_state(function, owners_, stage_));
  }

  const Program& program_;
  const Layout& layout_;
  const Mesh& mesh_;
  int rank_;
  const Target& target_;
  Membership stage_, tensor_, storage_;
  // By state.
  std::vector<int> stages_, owners_;
  std::vector<Placement> by_tensor_, by_storage_, by_replica_;
  RankProgram result_;
};

}  // namespace

RankProgram partition(const Program& program, const std::vector<std::string>& functions, const Layout& layout, int rank,
                      const Target& target) {
  Partitioner partitioner(program, layout, rank, target);
  for (const Function& function : program.functions) {
    if (std::ranges::count(functions, function.name) > 0) partitioner.add(function);
  }
  return partitioner.finish();
}

}  // namespace scoria::inline compiler
