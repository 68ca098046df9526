// DimeNet (Gasteiger et al., 2020), whose messages pass from edge to edge, by the angle between them. Names are those
// of PyTorch Geometric's.
#include <cmath>
#include <numbers>
#include <vector>

#include "molecules.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> width{"width", sized(16, 64)};
const Hyper<int> blocks{"blocks", sized(1, 6)};
const Hyper<int> bilinear{"bilinear", sized(4, 8)};
const Hyper<int> spherical{"spherical", sized(3, 7)};
const Hyper<int> radial{"radial", sized(3, 6)};
const Hyper<double> lr{"lr", 1e-3};

constexpr int kElements = 95, kEdges = kAtoms * (kAtoms - 1);
constexpr double kCutoff = 10, kPi = std::numbers::pi;

// ---- The bases ----

// Falls smoothly to zero at 1.
Tensor envelope(Tensor x) { return 1 / x + pow(x, 5) * (-28 + x * (48 - 21 * x)); }

// The spherical Bessel function. Near zero its recurrence would lose every digit, so the series takes over.
Tensor bessel(int order, Tensor x) {
  Tensor before = cos(x) / x, value = sin(x) / x, lead = full({}, 1.0), series = lead;
  for (int l = 0; l < order; ++l) {
    const Tensor next = (2 * l + 1) / x * value - before;
    before = value;
    value = next;
    lead *= x / (2 * l + 3);
  }
  for (int k = 12; k > 0; --k) series = 1 - series * square(x) / (2 * k * (2 * (order + k) + 1));
  return where(x < order, lead * series, value);
}

double next_root(int order, double x) {
  x += 1;
  const bool is_positive = std::sph_bessel(order, x) > 0;
  for (int halvings = 0; halvings < 40; ++halvings) {
    const double step = std::ldexp(1, -halvings);
    while ((std::sph_bessel(order, x + step) > 0) == is_positive) x += step;
  }
  return x;
}

Tensor joined(const std::vector<Tensor>& pieces, int axis) {
  return cat(pieces.data(), static_cast<int>(pieces.size()), axis);
}

// [edges, spherical, radial], from lengths [edges, 1] as shares of the cutoff.
Tensor radial_waves(Tensor length) {
  std::vector<Tensor> orders;
  for (int order = 0; order < spherical; ++order) {
    std::vector<Tensor> roots, scales;
    double root = 0;
    repeat(radial, [&](int) {
      root = next_root(order, root);
      roots.push_back(full({1}, root));
      scales.push_back(full({1}, std::numbers::sqrt2 / std::abs(std::sph_bessel(order + 1, root))));
    });
    orders.push_back((envelope(length) * joined(scales, 0) * bessel(order, length * joined(roots, 0))).unsqueeze(1));
  }
  return joined(orders, 1);
}

// [triplets, spherical, 1]: Legendre's polynomials, scaled to be spherical harmonics.
Tensor angular_waves(Tensor cosine) {
  std::vector<Tensor> orders;
  Tensor before = zeros_like(cosine), value = before + 1;
  for (int l = 0; l < spherical; ++l) {
    orders.push_back(value * std::sqrt((2 * l + 1) / (4 * kPi)));
    const Tensor next = ((2 * l + 1) * cosine * value - l * before) / (l + 1);
    before = value;
    value = next;
  }
  return joined(orders, 1).unsqueeze(2);
}

// ---- The graph ----

struct Geometry {
  Tensor from, to;            // The atoms of each edge.
  Tensor incoming, outgoing;  // The edges of each triplet.
  Tensor of_lengths, of_angles;
};

// Atoms lie near the points of a lattice, 1.5 ångströms apart. All of a molecule's are within the cutoff of each other.
Geometry measure(Scope root, int64_t molecules) {
  const Tensor atom = arange(kAtoms).unsqueeze(1);
  const Tensor lattice = cat({remainder(atom, 3), remainder(floor_divide(atom, 3), 3), floor_divide(atom, 9)}, 1);
  const Tensor places = (1.5 * lattice + 0.5 * random_uniform("offsets", {molecules, kAtoms, 3})).flatten(0, 1);
  expose("places", places);
  const auto skipping = [](Tensor n, Tensor skipped) { return where(n >= skipped, n + 1, n); };
  // An edge leads from j to i, and in a triplet another from k to j.
  const Tensor edge = arange(kEdges).unsqueeze(1), i = floor_divide(edge, kAtoms - 1);
  const Tensor j = skipping(remainder(edge, kAtoms - 1), i);
  const Tensor k = skipping(skipping(arange(kAtoms - 2), minimum(i, j)), maximum(i, j));
  const Tensor from = across_batch(j.flatten(), molecules, kAtoms), to = across_batch(i.flatten(), molecules, kAtoms);
  const Tensor incoming = across_batch((j * (kAtoms - 1) + where(k > j, k - 1, k)).flatten(), molecules, kEdges);
  const Tensor outgoing = across_batch(edge.expand(k.shape()).flatten(), molecules, kEdges);

  const Tensor span = embedding(from, places) - embedding(to, places), length = norm(span, 1, true) / kCutoff;
  const Tensor near = embedding(outgoing, span), far = near + embedding(incoming, span);
  const Tensor cosine = (near * far).sum(1, true) / (norm(near, 1, true) * norm(far, 1, true));
  const Tensor frequencies = param(root / "rbf.freq", {radial},
                                   computed([](Scope, const Shape& shape) { return (arange(shape[0]) + 1) * kPi; }));
  const Tensor of_lengths = embedding(incoming, radial_waves(length).flatten(1)).unflatten(1, {spherical, radial});
  return {from,
          to,
          incoming,
          outgoing,
          envelope(length) * sin(frequencies * length),
          (of_lengths * angular_waves(cosine)).flatten(1)};
}

// ---- The network ----

Tensor project(Scope s, Tensor x, int64_t outputs) {
  return linear(s / "weight", x, outputs,
                {.init = normal(0, std::sqrt(2.0 / static_cast<double>(x.size(1) + outputs)))});
}

Tensor layer(Scope s, Tensor x) { return silu(project(s, x, width) + param(s / "bias", {width}, zeros)); }
Tensor residual(Scope s, Tensor x) { return x + layer(s / "lin2", layer(s / "lin1", x)); }

Tensor interact(Scope s, Tensor x, const Geometry& graph) {
  const Tensor sent =
      embedding(graph.incoming, layer(s / "lin_kj", x) * project(s / "lin_rbf", graph.of_lengths, width));
  const Tensor pairs = project(s / "lin_sbf", graph.of_angles, bilinear).unsqueeze(2) * sent.unsqueeze(1);
  const Tensor mixed =
      linear(pairs.flatten(1), param(s / "W", {width, bilinear, width}, normal(0, 2.0 / width)).flatten(1));
  const Tensor h =
      residual(s / "layers_before_skip.0", layer(s / "lin_ji", x) + segment_sum(mixed, graph.outgoing, x.size(0)));
  return residual(s / "layers_after_skip.1", residual(s / "layers_after_skip.0", layer(s / "lin", h) + x));
}

Tensor read_out(Scope s, Tensor x, const Geometry& graph, int64_t atoms) {
  x = segment_sum(project(s / "lin_rbf", graph.of_lengths, width) * x, graph.to, atoms);
  for (int i = 0; i < 3; ++i) x = layer(s / "lins" / i, x);
  return linear(s / "lin.weight", x, 1, {.init = zeros});
}

void workload(Scope root) {
  const int64_t molecules = batch_size(4, 16), atoms = molecules * kAtoms;
  train_on_molecules(molecules, lr, [&] {
    const Geometry graph = measure(root, molecules);
    const Tensor elements = random_ids("elements", {molecules, kAtoms}, kElements).flatten();
    const Tensor own = embedding(root / "emb.emb.weight", elements, kElements, width,
                                 {.init = uniform(-std::numbers::sqrt3, std::numbers::sqrt3)});
    const Tensor of_length = silu(affine(root / "emb.lin_rbf", graph.of_lengths, width));
    Tensor x = silu(
        affine(root / "emb.lin", cat({embedding(graph.to, own), embedding(graph.from, own), of_length}, 1), width));
    Tensor total = read_out(root / "output_blocks.0", x, graph, atoms);
    for (const Scope block : root.blocks("interaction_blocks", blocks)) {
      x = interact(block, x, graph);
      total += read_out(root / "output_blocks" / (block.index() + 1), x, graph, atoms);
    }
    return total.view({molecules, kAtoms}).sum(1);
  });
}

SCORIA_WORKLOAD(workload);
