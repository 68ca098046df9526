#include "engine/graph/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "engine/graph/convolution.h"
#include "engine/graph/scalar_ops.h"

namespace scoria {
namespace {

struct Array {
  Dims shape;
  Values values;

  // An axis of extent 1 broadcasts.
  int64_t offset(const Dims& index) const {
    int64_t flat = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
    return flat;
  }
  double at(const Dims& index) const { return values[offset(index)]; }
};

using Inputs = std::vector<const Array*>;

template <class Visit>
void for_each_index(const Dims& shape, Visit visit) {
  Dims index(shape.size());
  for (int64_t left = product(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      index[axis] = (index[axis] + 1) % shape[axis];
      if (index[axis] != 0) break;
    }
  }
}

double rounded(DType dtype, double value) {
  if (dtype == DType::f32) return value;
  int64_t stored = 0;
  store_element(dtype, &stored, 0, value);
  return load_element(dtype, &stored, 0);
}

// One element of an operation that reads a few elements for each that it gives.
double element(const Node& node, const Inputs& in, Dims index) {
  switch (node.op) {
    case Op::constant:
      return node.value;
    case Op::iota:
      return static_cast<double>(index[0]);
    case Op::scalar: {
      std::array<double, 3> x{};
      for (size_t i = 0; i < in.size(); ++i) x.at(i) = in[i]->at(index);
      return scalar_op(node).reference(x[0], x[1], x[2]);
    }
    case Op::permute: {
      Dims source(index.size());
      for (size_t axis = 0; axis < index.size(); ++axis) source[node.ints[axis]] = index[axis];
      return in[0]->at(source);
    }
    case Op::slice:
      index[node.ints[0]] += node.ints[1];
      return in[0]->at(index);
    case Op::concat: {
      size_t piece = 0;
      for (const int64_t axis = node.ints[0]; index[axis] >= in[piece]->shape[axis]; ++piece)
        index[axis] -= in[piece]->shape[axis];
      return in[piece]->at(index);
    }
    case Op::take:
    case Op::gather: {
      const auto id = static_cast<int64_t>(in[1]->at(index));
      const int64_t axis = node.op == Op::take ? 0 : node.ints[0];
      if (node.op == Op::take) index.insert(index.erase(index.begin(), index.begin() + std::ssize(in[1]->shape)), 0);
      index[axis] = id;
      return id >= 0 && id < in[0]->shape[axis] ? in[0]->at(index) : 0;
    }
    default:
      return in[0]->at(index);
  }
}

void reduce(const Node& node, const Array& x, Array& out) {
  const bool is_sum = node.is_sum();
  const auto combine = scalar_op(is_sum ? ScalarOp::add : ScalarOp::maximum).reference;
  std::ranges::fill(out.values, is_sum ? 0 : -std::numeric_limits<double>::infinity());
  for_each_index(x.shape,
                 [&](const Dims& index) { out.values[out.offset(index)] = combine(out.at(index), x.at(index), 0); });
}

void multiply(const Node& node, const Array& a, const Array& b, Array& out) {
  const int64_t batch = product(b.shape, 0, node.ints[0]),
                k = product(b.shape, node.ints[0], node.ints[0] + node.ints[1]);
  const int64_t m = product(a.shape) / (batch * k), n = product(b.shape) / (batch * k);
  for (int64_t row = 0; row < batch * m; ++row) {
    for (int64_t p = 0; p < k; ++p) {
      const double* line = &b.values[(row / m * k + p) * n];
      for (int64_t j = 0; j < n; ++j) out.values[row * n + j] += a.values[row * k + p] * line[j];
    }
  }
}

void convolve(const Node& node, const Array& first, const Array& second, Array& out) {
  const ConvolutionShape shape = convolution_of(node, first.shape, second.shape);
  const Window &down = shape.down, &across = shape.across;
  const int64_t channels = shape.channels / shape.groups, outputs = shape.outputs / shape.groups;
  const Values &a = first.values, &b = second.values;
  for_each_index({shape.batch, down.positions(), across.positions(), down.taps, across.taps}, [&](const Dims& at) {
    const int64_t row = at[1] * down.stride - down.padding + at[3];
    const int64_t column = at[2] * across.stride - across.padding + at[4];
    if (row < 0 || row >= down.extent || column < 0 || column >= across.extent) return;
    const int64_t x_pixel = (at[0] * down.extent + row) * across.extent + column;
    const int64_t y_pixel = (at[0] * down.positions() + at[1]) * across.positions() + at[2];
    for (int64_t o = 0; o < shape.outputs; ++o) {
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t x = x_pixel * shape.channels + o / outputs * channels + c, y = y_pixel * shape.outputs + o;
        const int64_t weight = ((o * channels + c) * down.taps + at[3]) * across.taps + at[4];
        if (shape.role == ConvolutionRole::output) out.values[y] += a[x] * b[weight];
        if (shape.role == ConvolutionRole::input_gradient) out.values[x] += a[y] * b[weight];
        if (shape.role == ConvolutionRole::weight_gradient) out.values[weight] += a[y] * b[x];
      }
    }
  });
}

void scatter_add(const Node& node, const Array& ids, const Array& rows, Array& table) {
  if (node.is_scatter_max() && node.addend() == kNoNode) std::ranges::fill(table.values, -INFINITY);
  const int64_t width = std::ssize(table.values) / table.shape[0];
  for (int64_t i = 0; i < std::ssize(rows.values); ++i) {
    const auto id = static_cast<int64_t>(ids.values[i / width]);
    if (id < 0 || id >= table.shape[0]) continue;
    double& entry = table.values[id * width + i % width];
    entry = scalar_op(node.is_scatter_max() ? ScalarOp::maximum : ScalarOp::add).reference(entry, rows.values[i], 0);
  }
}

// Gives {out, log_sum}, or for the backward operation {d_q, d_k, d_v}.
std::vector<Array> attend(const Node& node, const Inputs& in) {
  const Array &q = *in[0], &k = *in[1], &v = *in[2];
  const int64_t queries = q.shape[1], keys = k.shape[1], window = node.ints[1];
  const auto zeros_of = [](const Dims& shape) { return Array{shape, Values(product(shape))}; };
  Array out = zeros_of({q.shape[0], queries, q.shape[2], v.shape[3]});
  Array log_sum = zeros_of({q.shape[0], q.shape[2], queries});
  Array dq = zeros_of(q.shape), dk = zeros_of(k.shape), dv = zeros_of(v.shape);
  // These take one head at one position of each array, and count those.
  const auto dot = [&](const Array& x, int64_t from, const Array& y, int64_t with) {
    const int64_t size = x.shape[3];
    double sum = 0;
    for (int64_t d = 0; d < size; ++d) sum += x.values[from * size + d] * y.values[with * size + d];
    return sum;
  };
  const auto add_scaled = [&](Array& x, int64_t to, double scale, const Array& y, int64_t from) {
    const int64_t size = x.shape[3];
    for (int64_t d = 0; d < size; ++d) x.values[to * size + d] += scale * y.values[from * size + d];
  };
  for_each_index(log_sum.shape, [&](const Dims& index) {
    const int64_t batch = index[0], head = index[1], position = index[2] + keys - queries;
    const int64_t row = (batch * queries + index[2]) * q.shape[2] + head;
    std::vector<std::pair<double, int64_t>> scores;  // With the key.
    const double first = in.size() > node.float_inputs() ? in[node.float_inputs()]->at({batch, index[2]}) : 0;
    for (auto j = static_cast<int64_t>(first); j < keys; ++j) {
      if (node.ints[0] != 0 && (j > position || (window >= 0 && j < position - window))) continue;
      const int64_t key = (batch * keys + j) * k.shape[2] + head / (q.shape[2] / k.shape[2]);
      scores.emplace_back(node.value * dot(q, row, k, key), key);
    }
    const double largest = std::ranges::max(scores).first;
    double sum = 0;
    for (const auto& [score, key] : scores) sum += std::exp(score - largest);
    log_sum.values[log_sum.offset(index)] = largest + std::log(sum);
    for (const auto& [score, key] : scores) add_scaled(out, row, std::exp(score - largest) / sum, v, key);
    if (node.op == Op::attention) return;
    const Array& d_out = *in[5];
    const double d_log_sum = node.takes_log_sum_at(6) ? in[6]->at(index) : 0;
    for (const auto& [score, key] : scores) {
      const double weight = std::exp(score - largest) / sum;
      const double d_score = node.value * weight * (dot(d_out, row, v, key) - dot(d_out, row, out, row) + d_log_sum);
      add_scaled(dq, row, d_score, k, key);
      add_scaled(dk, key, d_score, q, row);
      add_scaled(dv, key, weight, d_out, row);
    }
  });
  if (node.op == Op::attention) return {out, log_sum};
  return {dq, dk, dv};
}

std::vector<Array> evaluate(const Node& node, const Inputs& in) {
  if (node.is_attention()) return attend(node, in);
  Array out{node.shape, node.addend() != kNoNode ? in[2]->values : Values(node.elements())};
  switch (node.op) {
    case Op::reshape:
      out.values = in[0]->values;
      break;
    case Op::reduce:
      reduce(node, *in[0], out);
      break;
    case Op::matmul:
      multiply(node, *in[0], *in[1], out);
      break;
    case Op::convolution:
      convolve(node, *in[0], *in[1], out);
      break;
    case Op::first_occurrence:
      std::ranges::transform(in[0]->values, out.values.begin(), [&](double id) {
        return static_cast<double>(std::ranges::find(in[0]->values, id) - in[0]->values.begin());
      });
      break;
    case Op::scatter_add:
      scatter_add(node, *in[0], *in[1], out);
      break;
    default:
      for_each_index(node.shape, [&](const Dims& index) { out.values[out.offset(index)] = element(node, in, index); });
  }
  for (double& value : out.values) value = rounded(node.dtype, value);
  return {out};
}

}  // namespace

Interpreter::Interpreter(Program program) : program_(std::move(program)) {
  for (const StateInfo& info : program_.state) state_[info.name].resize(product(info.shape));
}

NamedValues Interpreter::run(const std::string& name, const NamedValues& inputs) {
  const Function* function = program_.find(name);
  if (function == nullptr) fail("the program has no function '{}'", name);
  std::vector<std::vector<Array>> results(function->nodes.size());
  for (size_t id = 0; id < results.size(); ++id) {
    const Node& node = function->nodes[id];
    if (node.op == Op::input) {
      const auto given = inputs.find(function->inputs[node.ints[0]].name);
      results[id] = {{node.shape, given != inputs.end() ? given->second : Values(node.elements())}};
      if (std::ssize(results[id][0].values) != node.elements()) fail("the input '{}' has the wrong size", given->first);
    } else if (node.op == Op::state) {
      results[id] = {{node.shape, state(program_.state[node.ints[0]].name)}};
    } else if (node.op == Op::result) {
      results[id] = {results[node.inputs[0]][node.ints[0]]};
    } else {
      Inputs in;
      for (const NodeId input : node.inputs) in.push_back(results[input].data());
      results[id] = evaluate(node, in);
    }
  }
  for (const auto& [index, id] : function->assignments) state(program_.state[index].name) = results[id][0].values;
  NamedValues outputs;
  for (const auto& [output, id] : function->outputs) outputs[output] = results[id][0].values;
  return outputs;
}

}  // namespace scoria
