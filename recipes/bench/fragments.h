#pragma once

// Molecules as trees of fragments, and the moves that build them (Bengio et al., 2021). Tensors begin with [trees].

#include <scoria/workload.h>

namespace scoria::bench {

// The points at which a fragment can be joined. One of the kind k has 1 + k % kStems.
constexpr int kStems = 6;

// `numbers` is i32 [nodes, 4]: a node's kind, its parent, and the stems at its own and its parent's end of that bond.
// Each is -1 until it is chosen.
struct Trees {
  Tensor numbers;
  int kinds;

  int64_t nodes() const { return numbers.size(1); }
  Tensor kind() const { return numbers.select(2, 0); }
  Tensor is_node() const { return (kind() >= 0).to(DType::f32); }
  Tensor parents() const { return one_hot(numbers.select(2, 1), nodes()).to(DType::f32); }  // [child, parent]
  Tensor stems() const { return one_hot(numbers.narrow(2, 2, 2), kStems).to(DType::f32); }  // [child, end, stem]
  Tensor is_open() const { return (numbers.narrow(2, 1, 1) >= 0) & (numbers.narrow(2, 2, 2) < 0); }

  // The moves are to stop, to add a fragment of a kind at a node, and to choose the stem at an end of a bond.
  Tensor allowed_moves() const {
    const Tensor up = parents(), count = is_node().sum(1, true), room = where(kind() >= 0, 1 + kind() % kStems, 0);
    const Tensor grows = ((count == 0) & (arange(nodes()) == 0)) | ((up.sum(1) + up.sum(2) < room) & (count < nodes()));
    const Tensor taken = stems().select(2, 0) + (up.unsqueeze(3) * stems().narrow(2, 1, 1)).sum(1);
    const Tensor free = where(arange(kStems) < room.unsqueeze(2), 1 - taken, 0);
    const Tensor at_ends = stack({free, (up.unsqueeze(3) * free.unsqueeze(1)).sum(2)}, 2);
    return cat({(count > 0) & !is_open().flatten(1).any(1, true), grows.repeat_interleave(kinds, 1),
                (is_open().unsqueeze(3) & (at_ends > 0)).flatten(1)},
               1);
  }

  // `move` is [1].
  Trees after(Tensor move) const {
    const Tensor added = move - 1, joined = added - nodes() * kinds, count = is_node().sum(1, true);
    const Tensor is_new = (added >= 0) & (joined < 0) & (arange(nodes()) == count);
    const Tensor parent = where(count == 0, -1, floor_divide(added, kinds));
    const Tensor is_set = arange(2 * nodes()) == floor_divide(joined, kStems);
    const Tensor ends = where(is_set, joined % kStems, numbers.narrow(2, 2, 2).flatten(1)).unflatten(1, {-1, 2});
    return {cat({where(is_new.unsqueeze(2), stack({added % kinds, parent}, 2), numbers.narrow(2, 0, 2)), ends}, 2),
            kinds};
  }

  // The moves that could have come last: each chosen stem, and each fragment with one bare bond or none.
  Tensor ways_back() const {
    const Tensor up = parents(), chosen = stems().sum({2, 3});
    const Tensor at_node = chosen + (up * chosen.unsqueeze(2)).sum(1);
    return (chosen + where((up.sum(1) + up.sum(2) <= 1) & (at_node == 0), is_node(), 0)).sum(1);
  }
};

// Directed edges, as one-hot rows [edges, nodes]. One that is not there has zeros. On graphs this small, a product with
// those moves values faster than an index would.
struct Edges {
  Tensor sources, targets;

  Tensor from(Tensor x) const { return matmul(sources, x); }
  Tensor into(Tensor x) const { return matmul(targets, x); }
  Tensor collected(Tensor messages) const { return matmul(targets.t(), messages); }
};

// Each bond in both directions, with the stems at its start and its end. The first node has no parent.
struct Bonds : Edges {
  Tensor stems;

  explicit Bonds(const Trees& trees) {
    const int64_t count = trees.nodes() - 1;
    const Tensor up = trees.parents().narrow(1, 1, count), ends = trees.stems().narrow(1, 1, count);
    const Tensor own = up.sum(2, true) * eye(count + 1).narrow(0, 1, count);
    sources = cat({own, up}, 1);
    targets = cat({up, own}, 1);
    stems = cat({ends, ends.flip(2)}, 1).flatten(2);
  }
};

}  // namespace scoria::bench
