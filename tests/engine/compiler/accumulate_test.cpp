#include "support/programs.h"

namespace scoria {
namespace {

TEST(Accumulate, AProductIsAddedToASumThatWasSplitInTwo) {
  const Program program = record_main([] {
    const Tensor long_sum = input("rows", {4096, 3, 8}).sum(0);
    output("y", long_sum + matmul(input("a", {3, 40}), input("b", {40, 8})));
  });
  const auto device = open_device("cpu", 2);
  expect_compiled_as_interpreted(program, *device, device->target(), 1e-4);
}

}  // namespace
}  // namespace scoria
