#include "emulator/hopper.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "emulator/workgroup.h"

namespace emulator {
namespace {

constexpr int kRowsOfWave = 16, kDepth = 16, kMostColumns = 256;

// The number of a 16-byte chunk within `span` bytes is XORed with the number of its 128 bytes.
size_t swizzled(size_t address, size_t span) { return address ^ (address / 128 * 16 % span); }

}  // namespace

AsyncUnits::Barrier& AsyncUnits::barrier_at(const void* place) {
  const auto found = barriers_.find(place);
  if (found == barriers_.end()) crash("an mbarrier is used before it is set up");
  return found->second;
}

void AsyncUnits::set_up(const void* barrier, unsigned arrivals) { barriers_[barrier] = {arrivals, arrivals}; }

void AsyncUnits::end_phase_if_due(Barrier& barrier) {
  if (barrier.awaited > 0 || barrier.bytes != 0) return;
  barrier.awaited = barrier.arrivals;
  ++barrier.phase;
}

void AsyncUnits::arrive(const void* barrier, unsigned expected_bytes) {
  Barrier& at = barrier_at(barrier);
  if (at.awaited == 0) crash("too many threads arrive at an mbarrier");
  --at.awaited;
  at.bytes += expected_bytes;
  end_phase_if_due(at);
}

bool AsyncUnits::has_ended(const void* barrier, unsigned parity) {
  Barrier& at = barrier_at(barrier);
  if (at.phase % 2 != parity) return true;
  for (const Copy& copy : std::exchange(at.copies, {})) {
    std::ranges::copy(copy.bytes, copy.to);
    at.bytes -= std::ssize(copy.bytes);
  }
  end_phase_if_due(at);
  return at.phase % 2 != parity;
}

void AsyncUnits::start_copy(void* to, std::vector<char> bytes, size_t alignment, const void* barrier) {
  const size_t offset = static_cast<char*>(to) - shared_.data();
  if (offset + bytes.size() > shared_.size() || offset % alignment != 0 || bytes.size() % 16 != 0)
    crash("a bulk copy is not aligned, or does not go to shared memory");
  std::memset(to, 0xff, bytes.size());
  barrier_at(barrier).copies.push_back({static_cast<char*>(to), std::move(bytes)});
}

void AsyncUnits::copy(void* to, const void* from, unsigned bytes, const void* barrier) {
  if (std::bit_cast<uintptr_t>(from) % 16 != 0) crash("the source of a bulk copy is not aligned");
  start_copy(to, {static_cast<const char*>(from), static_cast<const char*>(from) + bytes}, 16, barrier);
}

void AsyncUnits::copy_box(void* to, const TensorMap& map, const int* corner, const void* barrier) {
  const size_t elements = size_t{map.box[0]} * map.box[1] * map.box[2] * map.box[3];
  std::vector<char> bytes(2 * elements);
  for (size_t i = 0; i < elements; ++i) {
    bool exists = true;
    size_t offset = 0;
    for (size_t axis = 0, rest = i; axis < 4; rest /= map.box[axis++]) {
      const uint64_t position = corner[axis] + rest % map.box[axis];
      exists &= position < map.extents[axis];
      offset += position * map.strides[axis];
    }
    if (exists) std::memcpy(&bytes[swizzled(2 * i, map.swizzle_bytes)], map.address + offset, 2);
  }
  start_copy(to, std::move(bytes), size_t{8} * map.swizzle_bytes, barrier);
}

float AsyncUnits::element(uint64_t descriptor, bool is_k_major, int line, int k, Format format) const {
  const auto field = [&](int first_bit) { return (descriptor >> first_bit & 0x3fff) * 16; };
  const size_t start = field(0), leading = field(16), stride = field(32), span = 256 >> (descriptor >> 62);
  if (span == 256) crash("a descriptor without a swizzle is not emulated");
  const size_t bytes = size_t{2} * line;
  const size_t offset = is_k_major ? line / 8 * stride + line % 8 * span + size_t{2} * k
                                   : bytes / span * leading + bytes % span + k / 8 * stride + k % 8 * span;
  const size_t address = swizzled(start + offset, span);
  if (address >= shared_.size()) crash("a wgmma reads beyond shared memory");
  return from_format(&shared_[address], 0, format);
}

void AsyncUnits::start_product(int wave, std::span<const Request* const> lanes) {
  Product& product = waves_[wave].open.emplace_back();
  product.format = lanes[0]->format_a;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    std::memcpy(&product.operands, lanes[lane]->a, sizeof(Wgmma));
    std::memcpy(product.a.at(lane).data(), lanes[lane]->b, sizeof(product.a[0]));
    product.sums.at(lane) = product.operands.sums;
  }
}

void AsyncUnits::multiply(int wave, const Product& product) const {
  const Wgmma& x = product.operands;
  std::array<std::array<float, kDepth>, kRowsOfWave> a{};
  std::array<std::array<float, kMostColumns>, kDepth> b{};
  for (int k = 0; k < kDepth; ++k) {
    for (int m = 0; m < kRowsOfWave; ++m) {
      a[m][k] = x.a != 0 ? element(x.a, x.is_a_k_major, wave % 4 * kRowsOfWave + m, k, product.format)
                         : from_format(product.a[m % 8 * 4 + k % 8 / 2].data(), k / 8 * 4 + m / 8 * 2 + k % 2,
                                       product.format);
    }
    for (int n = 0; n < x.columns; ++n) b[k][n] = element(x.b, x.is_b_k_major, n, k, product.format);
  }
  for (int m = 0; m < kRowsOfWave; ++m) {
    std::array<float, kMostColumns> row{};
    for (int k = 0; k < kDepth; ++k) {
      for (int n = 0; n < x.columns; ++n) row[n] += a[m][k] * b[k][n];
    }
    for (int n = 0; n < x.columns; ++n) {
      float& sum = product.sums[m % 8 * 4 + n % 8 / 2][n / 8 * 4 + m / 8 * 2 + n % 2];
      sum = x.adds ? sum + row[n] : row[n];
    }
  }
}

void AsyncUnits::wait(int wave, unsigned groups) {
  for (auto& all = waves_[wave].groups; all.size() > groups; all.pop_front()) {
    for (const Product& product : all.front()) multiply(wave, product);
  }
}

bool AsyncUnits::is_idle() const {
  return std::ranges::all_of(barriers_, [](const auto& entry) { return entry.second.copies.empty(); }) &&
         std::ranges::all_of(
             waves_, [](const auto& entry) { return entry.second.open.empty() && entry.second.groups.empty(); });
}

}  // namespace emulator
