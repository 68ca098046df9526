#pragma once

// sm_90's asynchronous units, from the PTX manual. Each does its work as late as it may, so that a missing wait shows.

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "emulator/machine.h"

namespace emulator {

// What the stand-in for cuTensorMapEncodeTiled makes. Elements have 16 bits.
struct TensorMap {
  const char* address;
  std::array<uint64_t, 4> extents, strides;  // The strides count bytes.
  std::array<uint32_t, 4> box;
  unsigned swizzle_bytes;
};

// Of one workgroup.
class AsyncUnits {
 public:
  explicit AsyncUnits(std::span<char> shared) : shared_(shared) {}

  void set_up(const void* barrier, unsigned arrivals);
  void arrive(const void* barrier, unsigned expected_bytes);
  // A copy spoils its target at once, and lands when a wave waits for its barrier.
  void copy(void* to, const void* from, unsigned bytes, const void* barrier);
  void copy_box(void* to, const TensorMap& map, const int* corner, const void* barrier);
  bool has_ended(const void* barrier, unsigned parity);

  // A wgmma reads its operands and writes its sums in the wait that covers it.
  void start_product(int wave, std::span<const Request* const> lanes);
  void commit(int wave) { waves_[wave].groups.push_back(std::exchange(waves_[wave].open, {})); }
  void wait(int wave, unsigned groups);

  bool is_idle() const;

 private:
  struct Copy {
    char* to;
    std::vector<char> bytes;
  };
  struct Barrier {
    unsigned arrivals = 0, awaited = 0, phase = 0;
    int64_t bytes = 0;
    std::vector<Copy> copies;
  };
  struct Product {
    Wgmma operands;
    Format format;
    std::array<float*, 32> sums;
    std::array<std::array<uint16_t, 8>, 32> a;
  };
  struct Wave {
    std::vector<Product> open;
    std::deque<std::vector<Product>> groups;
  };

  Barrier& barrier_at(const void* place);
  static void end_phase_if_due(Barrier& barrier);
  void start_copy(void* to, std::vector<char> bytes, size_t alignment, const void* barrier);
  float element(uint64_t descriptor, bool is_k_major, int line, int k, Format format) const;
  void multiply(int wave, const Product& product) const;

  std::span<char> shared_;
  std::map<const void*, Barrier> barriers_;
  std::map<int, Wave> waves_;
};

}  // namespace emulator
