#include "engine/device/cpu/onednn/adapter.h"

namespace scoria::cpu {
namespace {

struct Primitive : PoolStream {
  using PoolStream::PoolStream;

  dnnl::matmul matmul;
  std::unordered_map<int, dnnl::memory> arguments;
};

dnnl::memory::desc describe(int64_t rows, int64_t columns, DType dtype, const MatrixLayout& layout) {
  return {{rows, columns}, type_of(dtype), dnnl::memory::dims{layout.row, layout.column}};
}

bool is_plain(int64_t rows, int64_t columns, const MatrixLayout& x) {
  return (x.column == 1 && x.row >= columns) || (x.row == 1 && x.column >= rows);
}

Kernel prepare(const MatmulOp& op, const Workers& workers) {
  // Matrix units pay only on whole tiles of 16 by 16.
  if (op.batch > 1 || std::min({op.m, op.n, op.k}) < 16 || !is_plain(op.m, op.k, op.a) || !is_plain(op.k, op.n, op.b))
    return {};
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

void scoria_prepare_onednn_matmul(const MatmulOp& op, const Workers& workers, Kernel& kernel) {
  kernel = prepare(op, workers);
}

}  // namespace scoria::cpu
