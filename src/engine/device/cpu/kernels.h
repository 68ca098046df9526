#pragma once

#include <functional>
#include <utility>

#include "engine/compiler/library_ops.h"
#include "engine/device/cpu/huge_pages.h"
#include "engine/device/cpu/simd.h"
#include "engine/device/cpu/thread_pool.h"

namespace scoria::cpu {

// Takes the operands that engine/compiler/library_ops.h lists.
using Kernel = std::function<void(void* const* operands)>;

inline Kernel in_turn(std::vector<Kernel> kernels) {
  return [all = std::move(kernels)](void* const* operands) {
    for (const Kernel& kernel : all) kernel(operands);
  };
}

// What the hand-written kernels run on. Each thread has scratch memory of its own.
class Workshop {
 public:
  Workshop(Isa chosen, int threads) : isa(std::move(chosen)), pool(threads) {}

  // Call it while preparing a kernel, so that running allocates nothing.
  void reserve_scratch(int64_t words) {
    const int64_t wanted = std::max(thread_words_, round_up(words, kLineWords));
    scratch_.reserve(wanted * pool.threads() * sizeof(Word));
    thread_words_ = wanted;
  }
  Word* scratch(int thread) { return reinterpret_cast<Word*>(scratch_.data()) + thread * thread_words_; }
  // The same for memory that all threads share during one operation.
  void reserve_shared(int64_t words) { shared_.reserve(words * sizeof(Word)); }
  Word* shared() { return reinterpret_cast<Word*>(shared_.data()); }

  // Calls body(i) for each i below `count`. A thread takes neighbours.
  template <class Body>
  void in_shares(int64_t count, Body body) {
    const int64_t tasks = std::min<int64_t>(count, pool.threads());
    pool.parallel_for(tasks, [&](int64_t task, int) {
      for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) body(i);
    });
  }

  Isa isa;
  ThreadPool pool;
  static constexpr int64_t kLineWords = 16;

 private:
  HugePages scratch_, shared_;
  int64_t thread_words_ = 0;
};

// Hands out aligned parts of scratch memory, as offsets in words.
class ScratchLayout {
 public:
  int64_t take(int64_t words) { return std::exchange(words_, words_ + round_up(words, Workshop::kLineWords)); }
  int64_t take_bytes(int64_t bytes) { return take(ceil_div(bytes, sizeof(Word))); }
  int64_t words() const { return words_; }

 private:
  int64_t words_ = 0;
};

Kernel prepare_matmul(const MatmulOp& op, Workshop& workshop);
// An int16 product of one batch entry in two parts, so that B can be rounded once for many products.
int64_t rounded_b_words(const MatmulOp& op, const Isa& isa);
Kernel prepare_rounding_b(const MatmulOp& op, Workshop& workshop, Word* rounded_b);
Kernel prepare_matmul_of_rounded(const MatmulOp& op, Workshop& workshop, const Word* rounded_b);
// Empty unless A has only a few rows, and both operands lie along the depth.
Kernel prepare_thin_matmul(const MatmulOp& op, Workshop& workshop);
// The same, for no more rows than groups, as when one token is generated.
Kernel prepare_thin_matmul(const GroupedMatmulOp& grouped, Workshop& workshop);
// Empty if oneDNN does not take the operation.
Kernel prepare_onednn_matmul(const MatmulOp& op, ThreadPool& pool);
// Whether the processor has matrix units, which only oneDNN drives.
bool has_onednn();
bool has_amx();

Kernel prepare_convolution(const ConvolutionOp& op, Workshop& workshop);
// Empty unless it is a wide 3 × 3 one in f32, with a stride of 1.
Kernel prepare_winograd(const ConvolutionOp& op, Workshop& workshop);
// Empty unless it is a dense weight gradient of up to nine taps, whose channels make whole panels.
Kernel prepare_weight_gradient(const ConvolutionOp& op, Workshop& workshop);
Kernel prepare_depthwise(const ConvolutionOp& op, Workshop& workshop);
// Empty if oneDNN has no fast kernel for it.
Kernel prepare_onednn_convolution(const ConvolutionOp& op, Workshop& workshop);

Kernel prepare_attention(const AttentionOp& op, Workshop& workshop);
Kernel prepare_attention_backward(const AttentionOp& op, Workshop& workshop);
int64_t attention_scratch_words(const AttentionOp& op, const Simd& simd);
int64_t attention_backward_scratch_words(const AttentionOp& op, int threads);

// For an op with only one kernel, whose file defines `prepare`.
template <class Kind>
Kernel prepare_only_kernel(const Kind& op, Workshop& workshop) {
  Kernel prepare(const Kind&, Workshop&);
  return prepare(op, workshop);
}

}  // namespace scoria::cpu
