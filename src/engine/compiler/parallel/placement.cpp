#include "engine/compiler/parallel/placement.h"

namespace scoria::inline compiler {
namespace {

class Redistribution {
 public:
  Redistribution(RankRewriter& out, const Membership& members, const Dims& whole, const Placement& sharded)
      : out_(out),
        members_(members),
        whole_(whole),
        split_(sharded.split),
        units_(sharded.units),
        own_(members.local_shape(whole, sharded)),
        axis_(split_.axis + (split_.outer > 1 ? 1 : 0)) {}

  NodeId take_part(NodeId x) {
    std::vector<NodeId> pieces;
    add_pieces(exposed(x), axis_, members_.member, pieces);
    return out_.shaped(out_.concat(pieces, axis_), own_);
  }

  NodeId gather(NodeId x) {
    x = out_.collective(CollectiveKind::all_gather, out_.swapped(exposed(x), 0, axis_), members_.group, units_,
                        units_ * split_.inner);
    if (!members_.is_zigzag) return out_.shaped(out_.swapped(x, 0, axis_), whole_);
    x = out_.swapped(x, 0, axis_);
    std::vector<NodeId> pieces(units_);
    int64_t place = 0;
    for (int member = 0; member < members_.group.size; ++member) {
      for (const auto& [unit, end] : members_.ranges(units_, member))
        pieces[unit] = out_.slice(x, axis_, place++ * split_.inner, split_.inner);
    }
    return out_.shaped(out_.concat(pieces, axis_), whole_);
  }

  NodeId scatter_sum(NodeId x) {
    x = out_.swapped(exposed(x), 0, axis_);
    std::vector<NodeId> pieces;
    for (int member = 0; members_.is_zigzag && member < members_.group.size; ++member) add_pieces(x, 0, member, pieces);
    x = out_.collective(CollectiveKind::reduce_scatter, pieces.empty() ? x : out_.concat(pieces, 0), members_.group,
                        units_, own_[split_.axis] / split_.outer);
    return out_.shaped(out_.swapped(x, 0, axis_), own_);
  }

 private:
  // A view in which the cut dimension, with what lies inside it, is an axis of its own.
  NodeId exposed(NodeId x) {
    Dims shape = out_.node(x).shape;
    shape[split_.axis] /= split_.outer;
    if (split_.outer > 1) shape.insert(shape.begin() + split_.axis, split_.outer);
    return out_.shaped(x, shape);
  }

  void add_pieces(NodeId x, int axis, int member, std::vector<NodeId>& pieces) {
    for (const auto& [first, end] : members_.ranges(units_, member))
      pieces.push_back(out_.slice(x, axis, first * split_.inner, (end - first) * split_.inner));
  }

  RankRewriter& out_;
  const Membership& members_;
  const Dims& whole_;
  Split split_;
  int64_t units_;
  Dims own_;
  int axis_;
};

// Types of 8 bits and f16 have no sum between ranks.
DType summed_type(DType dtype) { return is_float(dtype) && dtype != DType::bf16 ? DType::f32 : dtype; }

}  // namespace

Placement Membership::along(const Dims& shape, int axis) const {
  const int64_t parts = int64_t{group.size} * (is_zigzag ? 2 : 1);
  if (axis >= std::ssize(shape) || shape[axis] < parts || group.size == 1) return {};
  // Counting an even cut in whole parts lets it pass through a reshape, as into heads.
  const int64_t units = shape[axis] % parts == 0 ? parts : shape[axis];
  return {Placement::Kind::sharded, {axis, 1, shape[axis] / units}, units};
}

std::vector<std::pair<int64_t, int64_t>> Membership::ranges(int64_t units, int of_member) const {
  if (is_zigzag) return {{of_member, of_member + 1}, {units - 1 - of_member, units - of_member}};
  return {{part_start(units, of_member, group.size), part_start(units, of_member + 1, group.size)}};
}

Dims Membership::local_shape(Dims whole, const Placement& placement) const {
  if (!placement.is_sharded()) return whole;
  int64_t held = 0;
  for (const auto& [first, end] : ranges(placement.units, member)) held += end - first;
  whole[placement.split.axis] = placement.split.outer * held * placement.split.inner;
  return whole;
}

int64_t Membership::start(const Placement& placement) const {
  return ranges(placement.units, member)[0].first * placement.split.inner;
}

NodeId redistribute(RankRewriter& out, const Membership& members, NodeId x, const Dims& whole, const Placement& from,
                    const Placement& to) {
  if (from == to) return x;
  if (from.is_partial()) {
    const DType dtype = out.node(x).dtype;
    x = out.as(x, summed_type(dtype));
    return out.as(to.is_sharded() ? Redistribution(out, members, whole, to).scatter_sum(x)
                                  : out.collective(CollectiveKind::all_reduce, x, members.group),
                  dtype);
  }
  if (from.is_sharded()) x = Redistribution(out, members, whole, from).gather(x);
  if (to.is_partial()) return out.kept_if(x, members.member == 0);
  return to.is_sharded() ? Redistribution(out, members, whole, to).take_part(x) : x;
}

}  // namespace scoria::inline compiler
