// Level 1: copies, a matmul whose every bit is known, and the rounding of 16-bit numbers.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engine/graph/recorder.h"
#include "engine/runtime/reference.h"
#include "fleet/messages.h"
#include "tools/doctor/probe.h"

namespace scoria::inline doctor {
namespace {

constexpr int64_t kSize = 512, kSmall = 32;

bool copies_are_right(Session& session) {
  tell_parent("stage", "copying to it and back");
  const Slot& slot = session.plan().state.at("buffer");
  // The first is tiny and lands on memory that was just cleared, where a driver has lost such copies.
  for (const int64_t words : {int64_t{2}, int64_t{1021}, slot.bytes() / 4}) {
    std::vector<uint32_t> sent = noise(words, words), received(words);
    // Every bit goes both ways.
    for (int pass = 0; pass < 2; ++pass) {
      for (uint32_t& word : sent) word = ~word;
      session.write(slot, sent.data(), 4 * words);
      session.read(slot, received.data(), 4 * words);
      if (sent == received) continue;
      tell_fault("copy_wrong", fmt::format("changed a copy of {} bytes, first near byte {}", 4 * words,
                                           4 * (std::ranges::mismatch(sent, received).in1 - sent.begin())));
      return false;
    }
  }
  return true;
}

// Small whole numbers, whose products are exact in any order.
Values whole_numbers(int64_t count, uint32_t seed) {
  Values values;
  for (const uint32_t word : noise(count, seed)) values.push_back(static_cast<int>(word % 17) - 8);
  return values;
}

void check_matmul(Session& session) {
  tell_parent("stage", "multiplying matrices");
  const Values a = whole_numbers(kSize * kSize, 1), b = whole_numbers(kSize * kSize, 2);
  Values expected(kSize * kSize);
  for (int64_t i = 0; i < kSize; ++i) {
    double* sums = &expected[i * kSize];
    for (int64_t k = 0; k < kSize; ++k) {
      const double factor = a[i * kSize + k], *row = &b[k * kSize];
      for (int64_t j = 0; j < kSize; ++j) sums[j] += factor * row[j];
    }
  }
  const Values actual = run_function(session, "matmul", {{"a", a}, {"b", b}}).at("c");
  int64_t wrong = 0;
  for (size_t i = 0; i < actual.size(); ++i) wrong += actual[i] != expected[i] ? 1 : 0;
  if (wrong > 0)
    tell_fault("matmul_wrong", fmt::format("got {0} of the results of a {1}x{1} matmul wrong", wrong, kSize));
}

void check_rounding(Session& session) {
  tell_parent("stage", "rounding");
  // About 1e-6, which fp16 holds only as a subnormal.
  constexpr double kTiny = 0x1p-20;
  const NamedValues results = run_function(session, "rounding",
                                           {{"tiny", Values(kSmall * kSmall, kTiny)},
                                            {"ones", Values(kSmall * kSmall, 1)},
                                            {"ties", {1 + 0x1p-8, 1 + 0x3p-8}}});
  if (results.at("rounded") != Values{1, 1 + 0x1p-6}) tell_fault("rounding_wrong", "does not round bf16 ties to even");
  if (results.at("sums") == Values(kSmall * kSmall, 0)) {
    tell_parent("caution",
                {{"code", "subnormals_flushed"},
                 {"message", "takes fp16 numbers near 1e-6 for zero in a matmul, which spoils fp16 training"}});
  } else if (results.at("sums") != Values(kSmall * kSmall, kSmall * kTiny)) {
    tell_fault("matmul_wrong", "got an fp16 matmul wrong");
  }
}

}  // namespace

std::vector<Plan> basics_plans(const Target& target) {
  Recorder recorder({});
  recorder.record("buffer", [&] {
    const Tensor buffer = state(Scope() / "buffer", {1 << 19}, zeros, DType::i32);
    assign(buffer, buffer + 1);
  });
  // In bf16, so that it runs on the matrix units.
  recorder.record("matmul", [&] {
    recorder.output("c", matmul(recorder.input("a", {kSize, kSize}, DType::bf16),
                                recorder.input("b", {kSize, kSize}, DType::bf16)));
  });
  recorder.record("rounding", [&] {
    recorder.output("sums", matmul(recorder.input("tiny", {kSmall, kSmall}, DType::f16),
                                   recorder.input("ones", {kSmall, kSmall}, DType::f16)));
    recorder.output("rounded", recorder.input("ties", {2}, DType::f32).to(DType::bf16));
  });
  return {compile(recorder.program(), target)};
}

void probe_basics(Device& device) {
  tell_parent("stage", "loading kernels");
  Session session(basics_plans(device.target())[0], device);
  if (!copies_are_right(session)) return;
  check_matmul(session);
  check_rounding(session);
}

}  // namespace scoria::inline doctor
