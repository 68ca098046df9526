#pragma once

// How fast a GPU should be.

#include "tools/doctor/examination.h"

namespace scoria::inline doctor {

constexpr double kShareOfSiblings = 0.9;

// AMD's published acceptance figures for one device.
struct Acceptance {
  int device_id;
  double pcie_gts, gemm_tflops, memory_gbps, peer_gbps;
};
// Null if there are none.
const Acceptance* acceptance_of(const Gpu& gpu);

// A measurement at each size of problem that the device was quick enough to reach.
using Rates = std::map<int64_t, double>;

// Names each device that is more than 10% behind the median of the others of its model, at the largest size that all of
// them reached. `what` is as in "fp32 matmul".
void compare_siblings(Examination& examination, const std::map<const Subject*, Rates>& rates, const std::string& what);

// Compares the measurements with the acceptance figures, or else with a share of the peak.
void compare_with_standard(Examination& examination, const Subject& subject);

}  // namespace scoria::inline doctor
