#include "engine/graph/verify.h"

#include <scoria/convolution.h>
#include <scoria/functions.h>
#include <scoria/segments.h>

#include <boost/pfr/core.hpp>
#include <set>

#include "engine/graph/build.h"
#include "support/programs.h"

namespace scoria {
namespace {

Program with_every_op() {
  return record_main([] {
    const Tensor ids = input("ids", {2, 4}, DType::i32), table = param(Scope() / "table", {9, 6}, normal(0, 1));
    const Tensor x = embedding(ids, table).reshape({2, 4, 2, 3});
    Tensor y = attention(x, x, x, {.causal = true, .window = 2, .document_starts = ids == 0});
    y = conv2d(y, param(Scope() / "filter", {5, 3, 3, 3}, normal(0, 1)), {.padding = 1});
    y = matmul(cat({y, y.narrow(1, 1, 2)}, 1).transpose(1, 3), table.t()).to(DType::bf16);
    const Tensor first = first_occurrence(ids.flatten()).reshape({2, 4});
    const auto turn = [](const auto& h, const auto& now) { return Scanned{{h[0] * now[0]}, {}}; };
    const Tensor last =
        scan(turn, {table[0]}, {table.cumsum(0).index_copy(0, ids[0].argsort(), table.slice(0, 0, 4))}).carry[0];
    const Tensor routed = multiply_by_experts(x.flatten(2), param(Scope() / "experts", {9, 6, 5}, normal(0, 1)), ids);
    const Tensor loss =
        routed.sum() + last.sum() + gather(y.flatten(1), 1, first).amax(0).sum() + segment_max(x, ids, 3).sum();
    for (const Param p : gradients(loss)) p.assign(p.grad());
  });
}

bool is_refused(const Program& program) {
  return error_of([&] { deserialize_program(serialize(program)); }).starts_with("the recorded program is damaged");
}

// Sets every whole number in it. False if there is none.
template <class T>
bool set_attributes(T& part, int value) {
  bool has_any = false;
  if constexpr (std::is_same_v<T, Op>) {
    std::visit([&](auto& op) { has_any = set_attributes(op, value); }, part);
  } else if constexpr (std::is_same_v<T, Dims>) {
    part.assign(part.size(), value);
    has_any = true;
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(part, [&](auto& field) { has_any |= set_attributes(field, value); });
  } else if constexpr (!std::is_same_v<T, bool> && !std::is_floating_point_v<T> && !std::is_same_v<T, std::string>) {
    part = static_cast<T>(value);
    has_any = true;
  }
  return has_any;
}

TEST(Verifier, TakesEveryOpAsRecordedAndNoneThatIsAltered) {
  const Program program = with_every_op();
  ASSERT_FALSE(is_refused(program));
  const std::vector<std::function<void(Node&)>> faults{
      [](Node& node) { node.inputs.insert(node.inputs.end(), 9, 0); }, [](Node& node) { node.shape.push_back(11); },
      [](Node& node) { node.shape = {0}; }, [](Node& node) { node.origin.file = 1000; },
      [](Node& node) { node.op = ops::Collective{}; }};
  std::set<size_t> seen;
  const std::vector<Node>& nodes = program.functions[0].nodes;
  for (size_t id = 0; id < nodes.size(); ++id) {
    // An unread broadcast of a scalar may have any shape.
    const auto reads = [&](const Node& other) { return std::ranges::count(other.inputs, id) > 0; };
    if ((nodes[id].is<ops::Broadcast>() && std::ranges::none_of(nodes, reads)) ||
        !seen.insert(nodes[id].op.index()).second)
      continue;
    for (size_t fault = 0; fault < faults.size(); ++fault) {
      Program altered = program;
      faults[fault](altered.functions[0].nodes[id]);
      EXPECT_TRUE(is_refused(altered)) << name_of(nodes[id]) << ", fault " << fault;
    }
    for (const int value : {-5, 100}) {
      Program altered = program;
      if (!set_attributes(altered.functions[0].nodes[id].op, value)) continue;
      EXPECT_TRUE(is_refused(altered)) << name_of(nodes[id]) << ", attributes of " << value;
    }
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<Op> - 2) << "all but a collective and a grouped matmul, which passes make";
}

TEST(Verifier, RefusesWhatWouldReachOutsideABuffer) {
  const auto after = []<class Kind>(void (*change)(Kind&, Node&)) {
    Program program = with_every_op();
    Node& node = *std::ranges::find_if(program.functions[0].nodes, &Node::is<Kind>);
    change(std::get<Kind>(node.op), node);
    return program;
  };
  EXPECT_TRUE(is_refused(after(+[](ops::Slice& op, Node&) { op.start += 2; })));
  EXPECT_TRUE(is_refused(after(+[](ops::Matmul& op, Node&) { ++op.inner_axes; })));
  EXPECT_TRUE(is_refused(after(+[](ops::Convolution& op, Node&) { ++op.padding_down; })));
  EXPECT_TRUE(is_refused(after(+[](ops::ScatterAdd& op, Node&) { op.table = 3; })));
  EXPECT_TRUE(is_refused(after(+[](ops::Take&, Node& node) { node.dtype = DType::i64; })));
  Program program = with_every_op();
  program.state[0].shape = {1};
  EXPECT_TRUE(is_refused(program));
  EXPECT_THAT(error_of([&] { require_functions(program, {"main", "evaluate"}); }), testing::HasSubstr("'evaluate'"));
}

}  // namespace
}  // namespace scoria
