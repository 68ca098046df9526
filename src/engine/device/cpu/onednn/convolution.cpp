// oneDNN reads and writes our channels-last tensors as they are. Weights pass through a layout of its choice.
#include <array>

#include "engine/device/cpu/onednn/adapter.h"

namespace scoria::cpu {
namespace {

using dnnl::memory;
using Role = ConvolutionRole;

// Of the weight, which is the second operand or the result.
memory::desc describe_weight(const ConvolutionShape& shape, DType dtype, bool is_ours) {
  memory::dims dims{shape.outputs / shape.groups, shape.channels / shape.groups, shape.down.taps, shape.across.taps};
  if (shape.groups > 1) dims.insert(dims.begin(), shape.groups);
  const memory::format_tag ours = shape.groups > 1 ? memory::format_tag::goihw : memory::format_tag::oihw;
  return {dims, type_of(dtype), is_ours ? ours : memory::format_tag::any};
}

dnnl::primitive_desc describe(const ConvolutionOp& op, const dnnl::engine& engine) {
  const ConvolutionShape& shape = op.shape;
  const Window &down = shape.down, &across = shape.across;
  const auto type = [&](Role made_by) { return shape.role == made_by ? op.output : op.operands; };
  const memory::desc x({shape.batch, shape.channels, down.extent, across.extent}, type_of(type(Role::input_gradient)),
                       memory::format_tag::nhwc);
  const memory::desc y({shape.batch, shape.outputs, down.positions(), across.positions()}, type_of(type(Role::output)),
                       memory::format_tag::nhwc);
  const memory::desc weight = describe_weight(shape, type(Role::weight_gradient), /*is_ours=*/false);
  const memory::dims strides{down.stride, across.stride}, padding{down.padding, across.padding};
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  constexpr bool kMayBeEmpty = true;
  if (shape.role == Role::output) {
    return dnnl::convolution_forward::primitive_desc(engine, dnnl::prop_kind::forward_training, kDirect, x, weight, y,
                                                     strides, padding, padding, attributes, kMayBeEmpty);
  }
  // A gradient's description must be given the forward one.
  ConvolutionOp forward = op;
  forward.shape.role = Role::output;
  forward.output = op.operands;
  const dnnl::primitive_desc of_forward = describe(forward, engine);
  if (!of_forward) return {};
  const dnnl::convolution_forward::primitive_desc hint(of_forward.get());
  if (shape.role == Role::input_gradient) {
    return dnnl::convolution_backward_data::primitive_desc(engine, kDirect, x, weight, y, strides, padding, padding,
                                                           hint, attributes, kMayBeEmpty);
  }
  return dnnl::convolution_backward_weights::primitive_desc(engine, kDirect, x, weight, y, strides, padding, padding,
                                                            hint, attributes, kMayBeEmpty);
}

class Convolution : PoolStream {
 public:
  Convolution(const Workers& workers, Workshop& workshop) : PoolStream(workers), workshop_(workshop) {}

  // False if oneDNN has no fast kernel for it.
  bool prepare(const ConvolutionOp& op, int64_t& shared_words) {
    const dnnl::primitive_desc description = describe(op, engine);
    if (!description) return false;
    const std::string_view name = description.impl_info_str();
    if (name.find("ref") != std::string_view::npos || name.find("gemm:") != std::string_view::npos) return false;
    convolution_ = dnnl::primitive(description);
    constexpr std::array<std::array<int, 3>, 3> kNames{{{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
                                                        {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
                                                        {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS}}};
    names_ = kNames.at(static_cast<size_t>(op.shape.role));
    const auto unbound = [&](const memory::desc& layout) { return memory(layout, engine, DNNL_MEMORY_NONE); };
    for (const int argument : {names_[0], names_[1], names_[2], DNNL_ARG_SCRATCHPAD})
      arguments_[argument] = unbound(description.query_md(dnnl::query::exec_arg_md, argument));
    is_of_weight_ = op.shape.role == Role::weight_gradient;
    our_weight_ = unbound(describe_weight(op.shape, is_of_weight_ ? op.output : op.operands, /*is_ours=*/true));
    dnnl::primitive_attr attributes;
    dnnl::post_ops afterwards;
    if (op.accumulate) afterwards.append_sum();
    attributes.set_post_ops(afterwards);
    reorder_ =
        is_of_weight_ ? dnnl::reorder(its_weight(), our_weight_, attributes) : dnnl::reorder(our_weight_, its_weight());
    ScratchLayout layout;
    layout.take_bytes(static_cast<int64_t>(its_weight().get_desc().get_size()));
    scratchpad_ = layout.take_bytes(static_cast<int64_t>(description.scratchpad_desc().get_size()));
    shared_words = layout.words();
    return true;
  }

  void run(void* const* operands) {
    for (size_t i = 0; i < names_.size(); ++i) arguments_[names_[i]].set_data_handle(operands[i]);
    our_weight_.set_data_handle(operands[is_of_weight_ ? 2 : 1]);
    its_weight().set_data_handle(workshop_.shared());
    arguments_[DNNL_ARG_SCRATCHPAD].set_data_handle(workshop_.shared() + scratchpad_);
    if (!is_of_weight_) reorder_.execute(stream, our_weight_, its_weight());
    convolution_.execute(stream, arguments_);
    if (is_of_weight_) reorder_.execute(stream, its_weight(), our_weight_);
    stream.wait();
  }

 private:
  memory& its_weight() { return arguments_[names_[is_of_weight_ ? 2 : 1]]; }

  Workshop& workshop_;
  dnnl::primitive convolution_;
  dnnl::reorder reorder_;
  std::array<int, 3> names_{};  // Of the operands.
  std::unordered_map<int, memory> arguments_;
  memory our_weight_;
  bool is_of_weight_ = false;
  int64_t scratchpad_ = 0;  // In the shared scratch, after its weight.
};

}  // namespace

void scoria_prepare_onednn_convolution(const ConvolutionOp& op, const Workers& workers, Workshop& workshop,
                                       int64_t& shared_words, Kernel& kernel) {
  const auto convolution = std::make_shared<Convolution>(workers, workshop);
  if (convolution->prepare(op, shared_words))
    kernel = [convolution](void* const* operands) { convolution->run(operands); };
}

}  // namespace scoria::cpu
