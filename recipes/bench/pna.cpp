// Principal neighbourhood aggregation (Corso et al., 2020). Names are those of PyTorch Geometric's PNA.
#include "molecules.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> width{"width", sized(16, 64)};
const Hyper<int> layers{"layers", sized(3, 64)};
const Hyper<double> lr{"lr", sized(1e-2, 1e-3)};

constexpr int kFeatures = 9;

struct Edges {
  Tensor from, to;
  Tensor amplification;  // Of each node: the logarithm of its degree, over the mean of those.
};

// Each atom is bonded to an earlier one, and the first closes a ring.
Edges bond(int64_t molecules) {
  const Tensor own = arange(kAtoms), draw = random_uniform("bonds", {molecules, kAtoms});
  const Tensor partner = floor(where(own == 0, 1 + draw * (kAtoms - 1), draw * own)).to(DType::i32);
  const Tensor atom = own.expand({molecules, kAtoms});
  const Tensor from = across_batch(cat({atom, partner}, 1), molecules, kAtoms);
  const Tensor to = across_batch(cat({partner, atom}, 1), molecules, kAtoms);
  expose("from", from);
  expose("to", to);
  const Tensor log_degree = log(segment_sizes(to, molecules * kAtoms) + 1).unsqueeze(1);
  return {from, to, log_degree / log_degree.mean()};
}

Tensor convolve(Scope s, Tensor x, const Edges& edges, int outputs) {
  const int64_t nodes = x.size(0);
  const Tensor sent = affine(s / "pre_nns.0.0", cat({embedding(edges.to, x), embedding(edges.from, x)}, 1), x.size(1));
  const Tensor seen = cat({segment_mean(sent, edges.to, nodes), segment_min(sent, edges.to, nodes),
                           segment_max(sent, edges.to, nodes), segment_std(sent, edges.to, nodes)},
                          1);
  const Tensor scaled = cat({x, seen, seen * edges.amplification, seen / edges.amplification}, 1);
  return affine(s / "lin", affine(s / "post_nns.0.0", scaled, outputs), outputs);
}

void workload(Scope root) {
  const int64_t molecules = batch_size(16, 4096);
  train_on_molecules(molecules, lr, [&] {
    const Edges edges = bond(molecules);
    Tensor x = random_normal("features", {molecules, kAtoms, kFeatures}).flatten(0, 1);
    for (const Scope layer : root.blocks("convs", layers))
      x = layer.index() + 1 < layers ? relu(convolve(layer, x, edges, width)) : convolve(layer, x, edges, 1);
    return x.view({molecules, kAtoms}).amax(1);
  });
}

SCORIA_WORKLOAD(workload);
