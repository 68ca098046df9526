// The DLRM of `scoria rec` on rows of Criteo's shape, with sparse gradients and lazy Adam.
#include <scoria/workload.h>

#include "../rec/dlrm.cpp"  // NOLINT(bugprone-suspicious-include)
using namespace scoria::bench;

const Hyper<int> table_rows{"table_rows", sized(10001, 1000001)};

constexpr int kSlots = 26, kDense = 13;

void workload(Scope root) {
  const int64_t rows = batch_size(128, 32768);
  count_items(static_cast<double>(rows), "samples");
  train(
      [&] {
        const Batch batch{{kSlots, kDense, table_rows},
                          random_ids("ids", {rows, kSlots}, table_rows),
                          random_uniform("dense", {rows, kDense}),
                          random_ids("labels", {rows, 1}, 2).to(DType::f32),
                          full({rows, 1}, 1.0)};
        return forward(root, batch).losses.mean();
      },
      [](Params params) { adam(params, 1e-3); });
}

SCORIA_WORKLOAD(workload);
