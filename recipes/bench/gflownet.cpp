// A GFlowNet learns by trajectory balance (Malkin et al., 2022) to draw molecules as often as a fixed network likes
// them.
#include <scoria/vision.h>

#include "fragments.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> nodes{"nodes", sized(3, 9)};
const Hyper<int> kinds{"fragments", sized(12, 72)};
const Hyper<int> width{"width", sized(16, 128)};
const Hyper<int> layers{"layers", sized(1, 4)};
const Hyper<int> scorer_width{"scorer_width", sized(8, 64)};
const Hyper<int> scorer_steps{"scorer_steps", sized(2, 12)};
const Hyper<double> exponent{"exponent", 64.0};
const Hyper<double> lr{"lr", sized(1e-3, 1e-4)};

constexpr int kHeads = 2;

Tensor dense(Scope s, Tensor x, int64_t outputs) { return linear(s, x, outputs, {.bias = true}); }

Tensor perceptron(Scope s, Tensor x, int64_t hidden, int64_t outputs) {
  return dense(s / 1, leaky_relu(dense(s / 0, x, hidden)), outputs);
}

// A sum over each node's neighbours (Li et al., 2020), and then attention to them (Shi et al., 2021).
Tensor graph_layer(Scope s, Tensor x, const Edges& edges, Tensor of_edges) {
  const Tensor normed = layer_norm(x), summed = normed + edges.collected(relu(edges.from(normed) + of_edges));
  const Tensor both = cat({normed, dense(s / "sum", summed, width)}, 2),
               extra = dense(s / "edge", of_edges, int64_t{kHeads} * width);
  const auto mapped = [&](const char* name) { return dense(s / name, both, int64_t{kHeads} * width); };
  const auto by_head = [](Tensor y) { return y.unflatten(2, {kHeads, -1}); };
  const Tensor scores = by_head(edges.into(mapped("q")) * (edges.from(mapped("k")) + extra)).sum(3) / std::sqrt(width);
  // The largest score goes back to the edges in f32. A matmul would round it, by enough for exp to overflow.
  const Tensor ends_at = edges.targets.unsqueeze(3) > 0;
  const Tensor largest = where(ends_at, scores.detach().unsqueeze(2), -1e30).amax(1, true);
  const Tensor weights = exp(scores - where(ends_at, largest, 0).sum(2)),
               shares = weights / maximum(edges.into(edges.collected(weights)), 1);
  const Tensor mixed = edges.collected((shares.unsqueeze(3) * by_head(edges.from(mapped("v")) + extra)).flatten(2));
  x += dense(s / "out", mixed + mapped("skip"), width);
  return x + perceptron(s / "ff", layer_norm(x), int64_t{4} * width, width);
}

// Of Trees::allowed_moves. One more node, the last, is joined to all the others, and each node to itself.
Tensor log_policy(Scope s, const Trees& trees) {
  const int64_t count = trees.numbers.size(0);
  const Bonds bonds(trees);
  const Tensor is_node = trees.is_node().unsqueeze(2), all = eye(nodes + 1), own = is_node * all.narrow(0, 0, nodes);
  const Tensor hub = is_node * all[nodes.get()], loops = all.expand({count, nodes + 1, nodes + 1});
  const Edges edges{cat({pad(bonds.sources, 2, 0, 1), own, hub, loops}, 1),
                    cat({pad(bonds.targets, 2, 0, 1), hub, own, loops}, 1)};
  const Tensor of_edges = perceptron(s / "edges", pad(bonds.stems, 1, 0, 3 * nodes + 1), width, width);
  Tensor x = cat({perceptron(s / "nodes", one_hot(trees.kind(), kinds).to(DType::f32), width, width),
                  param(s / "hub", {width}, normal(0, 1)).expand({count, 1, width})},
                 1);
  for (const Scope layer : s.blocks("layers", layers)) x = graph_layer(layer, x, edges, of_edges);
  x = layer_norm(x);
  const Tensor each = x.narrow(1, 0, nodes), mean = (each * is_node).sum(1) / maximum(is_node.sum(1), 1);
  const Tensor logits =
      cat({dense(s / "stop", cat({mean, x.select(1, nodes)}, 1), 1), dense(s / "add", each, kinds).flatten(1),
           dense(s / "join", cat({each, matmul(trees.parents(), each)}, 2), int64_t{2} * kStems).flatten(1)},
          1);
  return log_softmax(where(trees.allowed_moves(), logits, -1e4), 1);
}

// Message passing with a GRU, and a readout by an LSTM that attends (Gilmer et al., 2017). From 0 to 1.
Tensor score_of(Scope s, const Trees& trees) {
  const Bonds bonds(trees);
  const int64_t size = scorer_width;
  const Tensor matrices =
      perceptron(s / "edges", bonds.stems, 2 * size, size * size).unflatten(2, {size, size}) / std::sqrt(size);
  Tensor x = leaky_relu(embedding(s / "kinds", trees.kind(), kinds, size));
  for (int i = 0; i < scorer_steps; ++i) {
    const Tensor heard =
        bonds.collected((matrices * bonds.from(x).unsqueeze(2)).sum(3)) / maximum(bonds.targets.sum(1), 1).unsqueeze(2);
    const auto [reset, update, fresh] =
        dense(s / "input", leaky_relu(heard + dense(s / "root", x, size)), 3 * size).chunk<3>(2);
    const auto [own_reset, own_update, own] = dense(s / "state", x, 3 * size).chunk<3>(2);
    x = lerp(tanh(fresh + sigmoid(reset + own_reset) * own), x, sigmoid(update + own_update));
  }
  Tensor cell = full({x.size(0), size}, 0.0), read = cat({cell, cell}, 1);
  for (int i = 0; i < 3; ++i) {
    const auto [admit, keep, fresh, show] = dense(s / "reader", read, 4 * size).chunk<4>(1);
    cell = sigmoid(keep) * cell + sigmoid(admit) * tanh(fresh);
    const Tensor query = sigmoid(show) * tanh(cell), fits = (x * query.unsqueeze(1)).sum(2);
    read = cat({query, (softmax(where(trees.kind() >= 0, fits, -1e4), 1).unsqueeze(2) * x).sum(1)}, 1);
  }
  return sigmoid(dense(s / "out", rms_norm(read), 1)).detach();
}

void workload(Scope root) {
  require(nodes >= 2, "nodes must be at least 2");
  // A fragment takes three moves, the first only one, and the last move stops.
  const int64_t batch = batch_size(32, 128), longest = 3 * nodes - 1;
  count_items(static_cast<double>(batch * longest * nodes), "nodes");
  const auto latest = [&] { return cache(root / "latest", {batch, nodes, 4}, DType::i32); };
  const auto visited = [&] { return cache(root / "visited", {longest, batch, nodes, 4}, DType::i32); };
  const auto moves = [&] { return cache(root / "moves", {longest, batch, 1}, DType::i32); };  // -1 after the stop.

  stage("draw", longest, [&](Tensor time) {
    const Trees trees{where(time == 0, -1, latest()), kinds};
    const Tensor drawn = multinomial(root / "move", exp(log_policy(root / "policy", trees)), 1);
    const Tensor move = where((time > 0) & (moves()[maximum(time - 1, 0)] <= 0), -1, drawn);
    assign(visited(), visited().index_copy(0, time, trees.numbers.unsqueeze(0)));
    assign(moves(), moves().index_copy(0, time, move.unsqueeze(0)));
    assign(latest(), trees.after(move).numbers);
    expose("trees", latest());
  });

  stage("learn", 1, [&](Tensor) {
    const Trees trees{visited().flatten(0, 1), kinds};
    const Tensor move = moves().flatten(0, 1), counts = (move >= 0).to(DType::f32),
                 score = score_of(root / "scorer", {latest(), kinds});
    // The way back is uniform. No move leads to the empty graph, and only one from a finished molecule.
    const Tensor ratios =
        gather(log_policy(root / "policy", trees), 1, move) + log(maximum(trees.ways_back(), 1)).unsqueeze(1);
    const Tensor flow =
        exponent * param(root / "log_z", {1}, constant(-0.7)) + (counts * ratios).view({longest, batch, 1}).sum(0);
    const Tensor loss = square(flow - exponent * log(maximum(score, 1e-4))).mean();
    count_share((counts * trees.is_node()).mean());
    report("loss", loss);
    report("return", score.mean());
    adam(clip_norm(gradients(loss).matching("policy.*|log_z"), 10), lr);
  });
}

SCORIA_WORKLOAD(workload);
