// Applies the passes for each axis of the mesh, in the order that lets each ignore the later ones.
#include <algorithm>

#include "engine/compiler/parallel/overlap.h"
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
        experts_(member_of(mesh_.expert_group(rank))),
        expert_storage_(member_of(mesh_.expert_storage_group(rank))),
        stages_(program.state.size()) {
    result_.program = {.precision = program.precision,
                       .int16_functions = program.int16_functions,
                       .hypers = program.hypers,
                       .files = program.files,
                       .is_scheduled = true};
    const auto trained = [&] { return simplify(*program.find(program.training_function)); };
    if (mesh_.pipeline > 1) stages_ = stages_of_state(program, trained(), layout.pipeline);
    const std::set<int> of_batch = mesh_.replicate == mesh_.size() ? find_batch_state(program) : std::set<int>();
    const std::vector<int> axes = mesh_.tensor > 1
                                      ? choose_tensor_axes(program, trained(), mesh_.tensor, !parts_rows_by_tensor())
                                      : std::vector<int>(program.state.size(), kWhole);
    const std::set<int> of_experts =
        mesh_.expert > 1 ? find_expert_weights(program, trained(), mesh_.expert) : std::set<int>();
    for (int i = 0; i < std::ssize(program.state); ++i) {
      const int parameter = program.state[i].parameter >= 0 ? program.state[i].parameter : i;
      place_state(program.state[i], stages_[i], axes[parameter], of_batch.contains(i), of_experts.contains(parameter));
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

  bool parts_rows_by_tensor() const { return mesh_.expert > 1 && !mesh_.has_expert_tensor; }

  // With fewer experts than ranks, each of their matrices is cut.
  static Placement stored_by(const Membership& members, const Dims& shape) {
    return members.along(shape, shape.size() == 3 && shape[0] % members.group.size != 0 && shape[1] > shape[0] ? 1 : 0);
  }

  // `tensor_axis` is that of the parameter.
  void place_state(StateInfo state, int stage, int tensor_axis, bool is_of_batch, bool has_experts) {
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
    // Of the groups that overlap, only one kind cuts a piece of state. The other kind must leave it alone.
    const bool is_expert = follows_parameter && has_experts, is_cut = follows_parameter && tensor_axis != kWhole;
    const bool skips_tensor = is_expert && parts_rows_by_tensor();
    by_tensor_.push_back(skips_tensor ? Placement()
                                      : cut(tensor_, is_cut ? tensor_.along(state.shape, tensor_axis) : Placement()));
    by_tensor_on_batch_.push_back(skips_tensor && state.is_gradient_sum ? kPartial : by_tensor_.back());
    if (by_tensor_.back().is_sharded()) shard.tensor_axis = tensor_axis;
    by_experts_.push_back(is_expert ? cut(experts_, experts_.along(state.shape, 0)) : Placement());
    const Membership& storers = is_expert ? expert_storage_ : storage_;
    const Placement stored = cut(storers, follows_parameter ? stored_by(storers, state.shape) : Placement());
    by_storage_.push_back(is_expert ? Placement() : stored);
    by_expert_storage_.push_back(is_expert ? stored : Placement());
    storage_of_state_.push_back({storers, stored.is_partial() ? Placement() : stored});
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
    function = shard(function, {.members = member_of(mesh_.batch_group(rank_)),
                                .state = by_replica_,
                                .cuts = AxisRole::batch,
                                .parts_expert_rows = mesh_.expert > 1});
    function = shard(function, {.members = member_of(mesh_.context_group(rank_), /*is_zigzag=*/true),
                                .state = by_replica_,
                                .cuts = AxisRole::position,
                                .rotates_keys = layout_.rotates_keys,
                                .parts_expert_rows = mesh_.expert > 1});
    // Blocks of the batch would each need every exchange again, or else hold all weights at once.
    Target target = target_;
    const bool is_gathering = storage_.group.size > 1 && layout_.regathers;
    if (is_gathering || mesh_.pipeline * mesh_.context * mesh_.tensor * mesh_.expert > 1) target.batch_block_rows = 0;
    // The logits are blocked before they are cut, so that ranks with uneven parts agree on the blocks.
    target.transient_bytes *= layout_.gathers_logits ? 1 : mesh_.tensor;
    function = block_transients(std::move(function), program_.precision, target);
    const bool overlaps = layout_.overlaps_tensor && mesh_.tensor > 1;
    function = shard(overlaps ? halve_batch(function) : function, {.members = tensor_,
                                                                   .state = by_tensor_on_batch_,
                                                                   .sequence_type = program_.precision,
                                                                   .gathers_logits = layout_.gathers_logits,
                                                                   .parts_expert_rows = parts_rows_by_tensor()});
    function = shard(function, {.members = experts_, .state = by_experts_, .is_of_experts = true});
    function = block_batch(recompute_blocks(function, layout_.recomputation), target);
    function = group_by_expert(function, program_.precision, rank_);
    if (overlaps) function = overlap_halves(function);
    // To copy weights, sharded storage would have to gather them before their turn.
    if (target.gpu) function = recompute(arrange_matmuls(function, /*may_copy_weights=*/storage_.group.size == 1));
    function = run_in_stages(program_, function, layout_.pipeline, stages_, stage_);
    return gather_weights(program_, function, {storage_of_state_, layout_.regathers, layout_.gathers_float8});
  }

  Function on_state(Function function) const {
    function = shard(function, {tensor_, by_tensor_});
    function = shard(function, {storage_, by_storage_});
    if (mesh_.expert > 1) {
      function = shard(function, {.members = experts_, .state = by_experts_, .is_of_experts = true});
      function = shard(function, {.members = expert_storage_, .state = by_expert_storage_, .is_of_experts = true});
    }
    function = shard(function, {member_of(mesh_.replica_group(rank_)), by_replica_});
    return accumulate_in_place(keep_own_state(function, owners_, stage_));
  }

  const Program& program_;
  const Layout& layout_;
  const Mesh& mesh_;
  int rank_;
  const Target& target_;
  Membership stage_, tensor_, storage_, experts_, expert_storage_;
  // By state.
  std::vector<int> stages_, owners_;
  std::vector<Placement> by_tensor_, by_tensor_on_batch_, by_storage_, by_experts_, by_expert_storage_, by_replica_;
  std::vector<ShardedStorage::State> storage_of_state_;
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
