#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "device/cpu/onednn/onednn.h"

namespace scoria::cpu {
namespace {

thread_local bool in_parallel = false;

class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(Workers workers) : workers_(std::move(workers)) {}
  int get_num_threads() const override { return workers_.threads; }
  bool get_in_parallel() const override { return in_parallel; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int tasks, const std::function<void(int, int)>& body) override {
    if (in_parallel) {
      for (int task = 0; task < tasks; ++task) body(task, tasks);
      return;
    }
    workers_.run(tasks, [&](int task) {
      in_parallel = true;
      body(task, tasks);
      in_parallel = false;
    });
  }

 private:
  Workers workers_;
};

struct Primitive {
  explicit Primitive(const Workers& workers) : adapter(workers) {}

  PoolAdapter adapter;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine, &adapter);
  dnnl::matmul matmul;
  std::unordered_map<int, dnnl::memory> arguments;
};

dnnl::memory::desc describe(int64_t rows, int64_t columns, DType dtype, const MatrixLayout& layout) {
  using Type = dnnl::memory::data_type;
  return {
      {rows, columns}, dtype == DType::bf16 ? Type::bf16 : Type::f32, dnnl::memory::dims{layout.row, layout.column}};
}

bool is_plain(int64_t rows, int64_t columns, const MatrixLayout& x) {
  return (x.column == 1 && x.row >= columns) || (x.row == 1 && x.column >= rows);
}

Kernel prepare(const MatmulOp& op, const Workers& workers) {
  // Matrix units pay only on whole tiles of 16 by 16.
  if (op.batch > 1 || std::min({op.m, op.n, op.k}) < 16 || !is_plain(op.m, op.k, op.a) || !is_plain(op.k, op.n, op.b))
    return {};
  dnnl_threadpool_interop_set_max_concurrency(workers.threads);
  const auto primitive = std::make_shared<Primitive>(workers);
  const dnnl::memory::desc a = describe(op.m, op.k, op.operands, op.a), b = describe(op.k, op.n, op.operands, op.b);
  const dnnl::memory::desc c = describe(op.m, op.n, op.output, {.row = op.n});
  dnnl::primitive_attr attributes;
  dnnl::post_ops afterwards;
  if (op.accumulate) afterwards.append_sum();
  attributes.set_post_ops(afterwards);
  const dnnl::matmul::primitive_desc description(primitive->engine, a, b, c, attributes, /*allow_empty=*/true);
  // Its reference implementation is far slower than ours.
  if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return {};
  primitive->matmul = dnnl::matmul(description);
  for (const auto& [role, layout] : {std::pair{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}}) {
    primitive->arguments[role] = dnnl::memory(layout, primitive->engine, DNNL_MEMORY_NONE);
  }
  return [primitive](void* const* operands) {
    primitive->arguments[DNNL_ARG_SRC].set_data_handle(operands[0]);
    primitive->arguments[DNNL_ARG_WEIGHTS].set_data_handle(operands[1]);
    primitive->arguments[DNNL_ARG_DST].set_data_handle(operands[2]);
    primitive->matmul.execute(primitive->stream, primitive->arguments);
    primitive->stream.wait();
  };
}

}  // namespace

void scoria_prepare_onednn(const MatmulOp& op, const Workers& workers, Kernel& kernel) {
  kernel = prepare(op, workers);
}

}  // namespace scoria::cpu
