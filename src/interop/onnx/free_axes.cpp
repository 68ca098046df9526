// A recording has fixed extents. So a model is recorded at two numbers of rows B and two of positions T. Where the four
// graphs differ only in integers, each of those is a + b B + c T + d B T, with coefficients that the differences give.
// A fifth recording, far from the others, must bear that out.
#include "interop/onnx/free_axes.h"

#include <fmt/ranges.h>

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "interop/onnx/translation.h"

namespace scoria::onnx {
namespace {

// Those of ONNX 1.13, which runtimes have had since 2023.
constexpr int kIrVersion = 8, kOpset = 18;
// Unlike the extents that models have, so that no reshape vanishes by chance.
constexpr int64_t kRows = 22, kOtherRows = 37, kFewPositions = 2;

// The coefficients of 1, B, T and B T.
using Terms = std::array<Dims, 4>;

// A recording drops a window that its keys do not reach beyond.
void adopt_windows(const Program& longest, Program& shorter) {
  std::vector<int64_t> windows;
  for (const Node& node : longest.find("evaluate")->nodes) {
    if (node.is<ops::Attention>()) windows.push_back(node.attention().window);
  }
  Function& function = *std::ranges::find(shorter.functions, "evaluate", &Function::name);
  size_t next = 0;
  for (Node& node : function.nodes) {
    auto* attention = std::get_if<ops::Attention>(&node.op);
    if (attention == nullptr || next == windows.size()) continue;
    const int64_t window = windows[next++];
    if (attention->window < 0 && window >= function.nodes[node.inputs[1]].shape[1] - 1) attention->window = window;
  }
}

class Generalization {
 public:
  Generalization(const Source& source, bool frees_positions)
      : most_(source.positions), step_(frees_positions ? 1 : 0), few_(frees_positions ? kFewPositions : most_) {
    const Program longest = source.record(kRows, most_);
    sizes_.push_back(translate(longest, source.outputs));
    for (const auto& [rows, positions] :
         {std::pair{kRows + 1, most_}, {kRows, most_ - step_}, {kRows + 1, most_ - step_}, {kOtherRows, few_}}) {
      Program program = source.record(rows, positions);
      adopt_windows(longest, program);
      sizes_.push_back(translate(program, source.outputs));
      if (sizes_.back().graph.nodes != sizes_[0].graph.nodes) refuse_structure();
    }
  }

  FreeModel model() {
    const Translation& first = sizes_[0];
    if (first.inputs.empty()) refuse("the model's result depends on none of its inputs");
    std::string nodes;
    const std::vector<std::string> pieces = split(first.graph.nodes, '$');
    for (size_t i = 0; i < pieces.size(); ++i) nodes += i % 2 == 0 ? pieces[i] : integers(std::stoul(pieces[i]));
    for (const uint32_t bits : first.graph.reals)
      model_.constants.push_back({{name_of_real(bits), DType::f32, {}}, {reinterpret_cast<const char*>(&bits), 4}});
    const std::string inputs = declare(&Translation::inputs, "input "),
                      outputs = declare(&Translation::outputs, "output");
    model_.text = fmt::format(
        "<ir_version: {}, opset_import: [\"\" : {}], producer_name: \"scoria\">\nmodel ({}) => ({}) {{\n{}{}}}\n",
        kIrVersion, kOpset, inputs, outputs, preamble_, nodes);
    model_.weights = first.weights;
    model_.has_free_positions = step_ > 0;
    return std::move(model_);
  }

 private:
  [[noreturn]] static void refuse_structure() {
    refuse("the model's operations change with the number of rows, so ONNX cannot have that axis free");
  }

  Terms fit(const std::function<const Dims&(const Translation&)>& values_of) const {
    const size_t count = values_of(sizes_[0]).size();
    Terms terms;
    for (const Translation& size : sizes_) {
      if (values_of(size).size() != count) refuse_structure();
    }
    for (size_t i = 0; i < count; ++i) {
      const auto at = [&](size_t size) { return values_of(sizes_[size])[i]; };
      const int64_t d = (at(1) - at(0)) - (at(3) - at(2)), c = at(0) - at(2) - d * kRows, b = at(1) - at(0) - d * most_;
      const int64_t a = at(0) - b * kRows - (c + d * kRows) * most_;
      if (a + b * kOtherRows + (c + d * kOtherRows) * few_ != at(4)) refuse_structure();
      for (size_t term = 0; const int64_t coefficient : {a, b, c, d}) terms.at(term++).push_back(coefficient);
    }
    return terms;
  }

  static bool varies(const Terms& terms, size_t i) { return terms[1][i] != 0 || terms[2][i] != 0 || terms[3][i] != 0; }

  Value constant(const Dims& values, bool is_scalar) {
    const auto [entry, is_new] = constants_.try_emplace({values, is_scalar}, fmt::format("c{}", constants_.size()));
    if (is_new) {
      model_.constants.push_back({{entry->second, DType::i64, is_scalar ? Dims() : Dims{std::ssize(values)}},
                                  {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int64_t)}});
    }
    return entry->second;
  }

  // Before all other nodes, and once.
  Value computed(const std::string& expression) {
    const auto [entry, is_new] = computed_.try_emplace(expression, fmt::format("s{}", computed_.size()));
    if (is_new) preamble_ += fmt::format("{} = {}\n", entry->second, expression);
    return entry->second;
  }

  Value variable(size_t term) {
    if (term == 3) return computed(fmt::format("Mul({}, {})", variable(1), variable(2)));
    const Value shape = computed(fmt::format("Shape({})", sizes_[0].inputs[0].name));
    return computed(fmt::format("Gather({}, {})", shape, constant({static_cast<int64_t>(term) - 1}, true)));
  }

  Value integers(size_t index) {
    const Integers::Use use = sizes_[0].graph.integers.at(index).use;
    Terms terms = fit([&](const Translation& size) -> const Dims& { return size.graph.integers.at(index).values; });
    std::vector<size_t> varying;
    for (size_t i = 0; i < terms[0].size(); ++i) {
      if (varies(terms, i)) varying.push_back(i);
    }
    // Reshape works one extent out itself, which runtimes optimize better.
    const bool is_inferred = use == Integers::Use::new_shape && varying.size() == 1;
    if (is_inferred) terms[0][varying[0]] = -1;
    const bool is_scalar = use == Integers::Use::scalar;
    Value sum = constant(terms[0], is_scalar);
    for (size_t term = 1; term < terms.size() && !is_inferred; ++term) {
      if (terms.at(term) == Dims(terms[0].size())) continue;
      const Value product = computed(fmt::format("Mul({}, {})", constant(terms.at(term), is_scalar), variable(term)));
      sum = computed(fmt::format("Add({}, {})", sum, product));
    }
    return sum;
  }

  std::string declare(std::vector<TensorInfo> Translation::* side, const char* title) {
    const std::map<Dims, const char*> named{{{0, 1, 0, 0}, "batch"}, {{0, 0, 1, 0}, "positions"}};
    std::vector<std::string> declarations;
    for (size_t port = 0; port < (sizes_[0].*side).size(); ++port) {
      const Terms terms = fit([&](const Translation& size) -> const Dims& { return (size.*side).at(port).shape; });
      std::vector<std::string> axes;
      for (size_t i = 0; i < terms[0].size(); ++i) {
        const auto name = named.find({terms[0][i], terms[1][i], terms[2][i], terms[3][i]});
        axes.push_back(name != named.end() ? name->second : varies(terms, i) ? "?" : std::to_string(terms[0][i]));
      }
      const TensorInfo& info = (sizes_[0].*side)[port];
      const std::string type =
          spelling_of(info.dtype) + (axes.empty() ? "" : fmt::format("[{}]", fmt::join(axes, ", ")));
      declarations.push_back(type + " " + info.name);
      model_.signature.push_back(fmt::format("{} {}: {}", title, info.name, type));
    }
    return fmt::format("{}", fmt::join(declarations, ", "));
  }

  int64_t most_, step_, few_;  // Of positions.
  std::vector<Translation> sizes_;
  std::map<std::pair<Dims, bool>, Value> constants_;
  std::map<std::string, Value> computed_;
  std::string preamble_;
  FreeModel model_;
};

}  // namespace

FreeModel with_free_axes(const Source& source) {
  try {
    return Generalization(source, source.positions > kFewPositions + 1).model();
  } catch (const Error& error) {
    // A recipe may refuse other lengths, or have another structure at each.
    if (source.positions == 0 || error.status() != ExitStatus::bad_input) throw;
  }
  return Generalization(source, false).model();
}

}  // namespace scoria::onnx
