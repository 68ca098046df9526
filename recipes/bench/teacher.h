#pragma once

// Self-distillation: a frozen copy of a network, under the scope "teacher", that follows the student's weights.

#include "encoders.h"

namespace scoria::bench {

constexpr char kTeacherPrefix[] = "teacher.";
constexpr int kTeacherPrefixLength = sizeof kTeacherPrefix - 1;

inline Scope teacher() { return Scope() / "teacher"; }

// Random for the student, and the same for the teacher. The student must be recorded first.
constexpr Init kTwinWeights = computed([](Scope name, const Shape& shape) {
  const bool is_teacher = std::strncmp(name.name(), kTeacherPrefix, kTeacherPrefixLength) == 0;
  return is_teacher ? param(Scope() / (name.name() + kTeacherPrefixLength), shape, zeros) : 0.02 * randn(name, shape);
});

// AdamW, with no decay of biases and gains.
inline void adamw_on_matrices(Params params, double rate, double weight_decay) {
  adam(params.matching("*bias|*norm*|*lambda1"), rate);
  adam(params.rest(), rate, {.weight_decay = weight_decay});
}

// Call it after the optimizer.
inline void follow_student(Params student, double momentum) {
  for (const Param p : student) {
    const Tensor average = param(teacher() / p.name(), p.shape(), zeros);
    assign(average, lerp(average, p.value(), 1 - momentum));
  }
}

}  // namespace scoria::bench
