#pragma once

#include "device/cpu/kernels.h"

namespace scoria::cpu {

struct Workers {
  int threads;
  std::function<void(int tasks, const std::function<void(int task)>& body)> run;
};

// The one entry of onednn.so. It leaves `kernel` empty if oneDNN does not take the operation.
extern "C" __attribute__((visibility("default"))) void scoria_prepare_onednn(const MatmulOp& op, const Workers& workers,
                                                                             Kernel& kernel);

}  // namespace scoria::cpu
