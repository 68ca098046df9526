#pragma once

#include <map>

#include "engine/compiler/plan.h"
#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {

// A batch runs in blocks of rows, and each meets every weight. The first int16 product of a function's call rounds its
// right operand into memory kept here, and the later ones read that, until a launch writes to the operand.
class RoundedWeights {
 public:
  // Weights past it are rounded by each product. So many would come from main memory either way.
  static constexpr int64_t kMostBytes = 64 << 20;

  // The plan must outlive it.
  RoundedWeights(const Plan& plan, const Isa& isa);

  // Empty unless the launch shares its operand.
  Kernel kernel_for(const Launch& launch, Workshop& workshop);

 private:
  int64_t add(const FunctionPlan& function, const Isa& isa);

  struct Share {
    int64_t offset;  // In words.
    bool rounds;
  };
  std::map<const Launch*, Share> shares_;
  HugePages memory_;
};

}  // namespace scoria::cpu
