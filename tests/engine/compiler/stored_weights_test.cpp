#include "engine/compiler/plan.h"
#include "support/programs.h"

namespace scoria {
namespace {

TEST(StoredWeights, AnF32ProductOnACpuReadsBf16WeightsWhereTheyLie) {
  const auto device = open_device("cpu", 2);
  // Thin and packed products, with whole panels and ragged ends.
  for (const int64_t rows : {2, 37}) {
    const Program program = record_main([&] {
      const Tensor x = input("x", {rows, 301}).detach();
      const Tensor y = linear(Scope() / "w", x, 70, {.dtype = DType::bf16});
      output("y", y);
      output("d_x", grad(square(y).sum(), x));
    });
    const Plan plan = compile(program, device->target());
    int widening = 0;
    for (const Launch& launch : plan.functions.at("main").launches) {
      const auto* op = std::get_if<MatmulOp>(&launch.op);
      widening += op != nullptr && op->widens_b ? 1 : 0;
    }
    EXPECT_EQ(widening, 2);
    expect_compiled_as_interpreted(program, *device, device->target(), 1e-5);
  }
}

}  // namespace
}  // namespace scoria
