#include "engine/device/gpu/trial.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "base/host.h"
#include "base/statistics.h"
#include "base/text.h"
#include "engine/compiler/memory.h"

namespace scoria::gpu {
namespace {

// Every operand lies between two of these. All ones is a NaN, which also shows a stray read.
constexpr int64_t kGuardBytes = 4096;
constexpr unsigned char kPoison = 0xff;
// The plain method is slow, so on a larger operation it computes an evenly spread sample of about this much work.
constexpr double kMostPlainWork = 1e10;
// Writing this much empties the last cache: an H100 has 50 MB for 132 units, an RX 6900 XT 128 MB for 80, and an
// MI300X 256 MB for 304.
constexpr int64_t kFlushedBytesPerUnit = 2 << 20, kMostFlushedBytes = 512 << 20;
constexpr double kTimingSeconds = 0.03;
constexpr size_t kMostTimings = 25;

int64_t sampling_for(const Launch& launch) {
  const auto work_of = [&](const auto& op) {
    if constexpr (requires { op.plain_work(); }) return op.plain_work() * launch.instances;
    return launch.flops;
  };
  const double work = std::visit(work_of, launch.op);
  auto step = static_cast<int64_t>(work / kMostPlainWork) + 1;
  // A step with no small factor visits every position within a tile.
  while (std::gcd(step, int64_t{2 * 3 * 5 * 7}) != 1) ++step;
  return step;
}

int different_ids(const Launch& launch) {
  const auto of_op = [](const auto& op) {
    if constexpr (requires { op.trial_ids(); }) return static_cast<int>(op.trial_ids());
    return 5;
  };
  return std::visit(of_op, launch.op);
}

// Products of the made-up operands are exact, so only the epilogue and attention's weights can round differently.
float tolerance_for(const Launch& launch, DType result) {
  if (!is_float(result)) return 0;
  const auto* attention = std::get_if<AttentionOp>(&launch.op);
  if (attention != nullptr && result != DType::f32) return 0.03F;
  if (is_float8(result)) return 0x1p-2F;
  return size_of(result) == 2 ? 0x1p-7F : 1e-4F;
}

// The same code on the same numbers may still fuse other multiplications, and then round a term otherwise.
float tolerance_of_row_epilogue(DType result) { return !is_float(result) ? 0 : is_float8(result) ? 0x1p-2F : 0x1p-7F; }

size_t own_operands(const Launch& launch) { return launch.extents.size() - operands_of(row_epilogues_of(launch.op)); }

Launch with_results_kept(Launch launch) {
  const int64_t each = std::ssize(launch.constants) / launch.instances;
  for (int i = 1; i <= launch.instances; ++i)
    std::fill_n(launch.constants.rend() - i * each, row_epilogues_of(launch.op).size(), 1);
  return launch;
}

// A smaller product may be all zeros, whatever is done to it.
bool shows_narrowing(const Launch& launch) {
  const auto& op = std::get<MatmulOp>(launch.op);
  return op.operands == DType::f32 && op.output == DType::f32 && !op.is_tf32 && op.m * op.n >= 16 && op.k >= 8;
}

}  // namespace

DocumentBounds made_up_documents(const AttentionOp& op) {
  constexpr int64_t kShortLength = 37;
  DocumentBounds bounds;
  std::vector<int32_t> first_keys(op.queries);
  for (int64_t row = 0; row < op.batch; ++row) {
    for (int64_t query = 0; query < op.queries; ++query) {
      const int64_t position = std::clamp<int64_t>(query + op.keys - op.queries, 0, op.keys * 2 / 3);
      const int64_t start = position - (position + 11 * row + kShortLength - 5) % kShortLength;
      first_keys[query] = static_cast<int32_t>(std::max<int64_t>(start, 0));
    }
    bounds.first_keys.insert(bounds.first_keys.end(), first_keys.begin(), first_keys.end());
    for (int32_t key = 0; key < op.keys; ++key)
      bounds.last_queries.push_back(
          static_cast<int32_t>(std::ranges::upper_bound(first_keys, key) - first_keys.begin() - 1));
  }
  return bounds;
}

std::vector<int32_t> made_up_ends(const GroupedMatmulOp& op) {
  constexpr std::array<int64_t, 5> kShares{7, 0, 4, 9, 5};
  std::vector<int64_t> sums(op.product.batch);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = (i > 0 ? sums[i - 1] : 0) + kShares.at(i % kShares.size());
  std::vector<int32_t> ends(sums.size());
  for (size_t i = 0; i < sums.size(); ++i)
    ends[i] = static_cast<int32_t>(std::min(op.usual_rows, op.most_rows()) * sums[i] / sums.back());
  return ends;
}

Trial::Trial(Stream& stream, Launch launch, const Method& plain)
    : stream_(stream), probes_(stream), launch_(std::move(launch)), sampling_(sampling_for(launch_)) {
  int64_t bytes = kGuardBytes;
  const auto place = [&](const Extent& extent) {
    const int64_t offset = std::exchange(bytes, round_up(bytes + extent.bytes + 2 * kGuardBytes, kGpuAlignment));
    guards_.insert(guards_.end(), {offset - kGuardBytes, offset + extent.bytes});
    return offset;
  };
  const int ids = different_ids(launch_);
  const std::span<const RowEpilogue> epilogues = row_epilogues_of(launch_.op);
  Launch reference = launch_, of_epilogues = launch_;
  for (size_t i = 0; i < launch_.operands.size(); ++i) {
    const Extent& extent = launch_.extents[i % launch_.extents.size()];
    Region region{place(extent), extent.bytes / size_of(extent.dtype), extent.dtype, static_cast<int>(i), ids};
    of_epilogues.operands[i] = reference.operands[i] = launch_.operands[i] = region.offset;
    if (extent.use == Extent::Use::written) {
      reference.operands[i] = place(extent);
      const auto* matmul = std::get_if<MatmulOp>(&launch_.op);
      const bool is_optional =
          matmul != nullptr && !matmul->keeps_product && i % launch_.extents.size() == kProductOperand;
      const bool is_of_row_epilogue = i % launch_.extents.size() >= own_operands(launch_);
      if (is_of_row_epilogue) of_epilogues.operands[i] = reference.operands[i];
      results_.push_back({region, reference.operands[i], is_optional, is_of_row_epilogue});
    } else {
      (extent.use == Extent::Use::scratch ? scratches_ : inputs_).push_back(region);
    }
  }
  arena_ = stream_.allocate(bytes);
  probes_.set_bytes(arena_.get(), kPoison, bytes);
  fill_inputs(Filling::exact);
  for (const Result& result : results_) fill_expected(result);
  table_ = stream_.uploaded(table_of(reference));
  bind_method(stream_, reference, plain, arena_.get(), table_.get(), sampling_)();
  stream_.wait();
  table_ = stream_.uploaded(table_of(launch_));
  checked_table_ = stream_.uploaded(table_of(with_results_kept(launch_)));
  epilogues_table_ = stream_.uploaded(table_of(of_epilogues));
  const Method last_stages{.kernels = {plain.kernels.end() - std::ssize(epilogues), plain.kernels.end()}};
  run_plain_epilogues_ = bind_method(stream_, of_epilogues, last_stages, arena_.get(), epilogues_table_.get());
  flushed_bytes_ = std::min({kFlushedBytesPerUnit * stream_.info().compute_units, kMostFlushedBytes,
                             static_cast<int64_t>(stream_.free_bytes() / 2)});
  flushed_ = stream_.allocate(flushed_bytes_);
}

void Trial::fill_expected(const Result& result) {
  Region region = result.region;
  region.offset = result.expected;
  probes_.fill(arena_.get(), region);
}

void Trial::fill_inputs(Filling filling) {
  if (std::exchange(filling_, filling) == filling) return;
  for (const Region& input : inputs_) {
    // Nudging an epilogue's inputs would change its results whatever became of A and B. A seed is an operand's number.
    const bool is_spared = filling == Filling::nudged && input.seed % launch_.extents.size() >= 2;
    probes_.fill(arena_.get(), input, is_spared ? Filling::exact : filling);
  }
  if (const auto* op = std::get_if<AttentionOp>(&launch_.op); op != nullptr && op->has_documents) upload_documents(*op);
  if (const auto* op = std::get_if<GroupedMatmulOp>(&launch_.op)) {
    for (size_t first = 0; first < launch_.operands.size(); first += launch_.extents.size())
      upload(first + GroupedMatmulOp::kEnds, made_up_ends(*op));
  }
}

void Trial::upload(size_t operand, const std::vector<int32_t>& values) {
  stream_.upload(static_cast<char*>(arena_.get()) + launch_.operands[operand], values.data(),
                 std::ssize(values) * int64_t{sizeof(int32_t)});
}

// The bounds are the last two of attention's own operands.
void Trial::upload_documents(const AttentionOp& op) {
  const DocumentBounds bounds = made_up_documents(op);
  for (size_t end = own_operands(launch_); end <= launch_.operands.size(); end += launch_.extents.size()) {
    upload(end - 2, bounds.first_keys);
    upload(end - 1, bounds.last_queries);
  }
}

void Trial::reset() {
  for (const Result& result : results_) probes_.fill(arena_.get(), result.region);
  for (const Region& scratch : scratches_)
    probes_.set_bytes(static_cast<char*>(arena_.get()) + scratch.offset, kPoison, scratch.elements);
}

Comparison Trial::compare(const Method& method) {
  Comparison all;
  for (const auto& [region, expected, is_optional, is_of_row_epilogue] : results_) {
    if (is_optional && method.library == nullptr) continue;
    const float tolerance =
        is_of_row_epilogue ? tolerance_of_row_epilogue(region.dtype) : tolerance_for(launch_, region.dtype);
    const Comparison one =
        probes_.compare(arena_.get(), region, expected, tolerance, sampling_ > 1 && !is_of_row_epilogue);
    all = {all.wrong + one.wrong, all.checksum * 31 + one.checksum};
  }
  return all;
}

// Also mends them, for the next method.
bool Trial::guards_are_whole() {
  std::vector<unsigned char> bytes(guards_.size() * kGuardBytes);
  const auto guard = [&](size_t i) { return static_cast<char*>(arena_.get()) + guards_[i]; };
  for (size_t i = 0; i < guards_.size(); ++i) stream_.download(&bytes[i * kGuardBytes], guard(i), kGuardBytes);
  stream_.wait();
  const bool are_whole = std::ranges::count(bytes, kPoison) == std::ssize(bytes);
  for (size_t i = 0; !are_whole && i < guards_.size(); ++i) probes_.set_bytes(guard(i), kPoison, kGuardBytes);
  return are_whole;
}

Comparison Trial::run_on(Filling filling, const Method& method, const std::function<void()>& work) {
  fill_inputs(filling);
  reset();
  work();
  if (filling == Filling::exact) {
    for (const Result& result : results_) {
      if (result.is_of_row_epilogue) fill_expected(result);
    }
    run_plain_epilogues_();
  }
  return compare(method);
}

// In a step, other kernels run between two of these. The flush stands for them, and also keeps the GPU busy while the
// host queues the work, which leaves out the cost of starting, as a graph does.
double Trial::cold_seconds_of(const std::function<void()>& work) {
  probes_.set_bytes(flushed_.get(), 0, flushed_bytes_);
  return stream_.seconds_of(work);
}

Verdict Trial::judge(const Method& method) {
  const std::function<void()> work = bind_method(stream_, launch_, method, arena_.get(), checked_table_.get());
  if (!work) return {Verdict::Kind::not_applicable};
  const auto dropped = [](std::string reason) { return Verdict{Verdict::Kind::dropped, 0, std::move(reason)}; };
  const Comparison exact = run_on(Filling::exact, method, work);
  if (!guards_are_whole()) return dropped("it writes outside its results");
  if (exact.wrong > 0) return dropped(fmt::format("{} of its results are wrong", with_commas(exact.wrong)));
  if (method.library != nullptr && shows_narrowing(launch_) &&
      run_on(Filling::nudged, method, work).checksum == exact.checksum)
    return dropped("it rounds fp32 operands, as TF32 does");
  const uint32_t first = run_on(Filling::rough, method, work).checksum;
  reset();
  const Stopwatch clock;
  std::vector<double> timings{cold_seconds_of(work)};
  if (compare(method).checksum != first) return dropped("its results differ between two runs");
  const bool stored_more = !std::ranges::all_of(row_epilogues_of(launch_.op), &RowEpilogue::keeps_result);
  const std::function<void()> as_in_step =
      stored_more ? bind_method(stream_, launch_, method, arena_.get(), table_.get()) : work;
  if (stored_more) timings = {cold_seconds_of(as_in_step)};
  while (timings.size() < kMostTimings && clock.seconds() < kTimingSeconds)
    timings.push_back(cold_seconds_of(as_in_step));
  return {Verdict::Kind::passed, median_of(timings)};
}

}  // namespace scoria::gpu
