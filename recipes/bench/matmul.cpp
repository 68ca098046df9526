// Products of two square matrices. Their elements are random, since zeros draw less power and so run faster.
#include <scoria/workload.h>
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> side{"side", sized(512, 8192)};
const Hyper<int> products{"products", sized(4, 20)};  // In a step.
const Hyper<bool> is_float8{"float8", false};

void workload(Scope root) {
  count_items(2e-12 * side * side * side * products, "TFLOP");
  const auto matrix = [&](const char* name, DType dtype) {
    return state(root / name, {side, side}, uniform(-1, 1), dtype);
  };
  const DType operands = is_float8 ? DType::e4m3 : compute_type();
  stage("multiply", products,
        [&](Tensor) { assign(matrix("c", compute_type()), matmul(matrix("a", operands), matrix("b", operands).t())); });
}

SCORIA_WORKLOAD(workload);
