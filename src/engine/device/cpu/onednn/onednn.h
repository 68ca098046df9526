#pragma once

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {

struct Workers {
  int threads;
  std::function<void(int tasks, const std::function<void(int task)>& body)> run;
};

// The entries of onednn.so. They leave `kernel` empty if oneDNN does not take the operation.
#pragma GCC visibility push(default)
extern "C" {
void scoria_prepare_onednn_matmul(const MatmulOp& op, const Workers& workers, Kernel& kernel);
// The caller reserves `shared_words` of the workshop, since a module cannot call into the program.
void scoria_prepare_onednn_convolution(const ConvolutionOp& op, const Workers& workers, Workshop& workshop,
                                       int64_t& shared_words, Kernel& kernel);
}
#pragma GCC visibility pop

}  // namespace scoria::cpu
