// Level 2: fills the memory with one pattern after another, and reads all of it back each time.
#include <algorithm>
#include <array>
#include <list>

#include "base/error.h"
#include "base/text.h"
#include "engine/graph/recorder.h"
#include "fleet/messages.h"
#include "tools/doctor/probe.h"

namespace scoria::inline doctor {
namespace {

// Blocks of two fixed sizes, 256 MB and 2 MB, so that the kernels do not depend on how much is free.
constexpr int64_t kColumns = 4096, kRowBytes = 4 * kColumns;
constexpr std::array<int64_t, 2> kBlockRows{1 << 14, 1 << 7};

// Word i holds i * step + first, modulo 2^32.
struct Pattern {
  const char* name;
  uint32_t step, first;
};
// Each is followed by its inverse, so every bit is seen both ways.
constexpr Pattern kPatterns[] = {
    {"zeros", 0, 0},          {"stripes", 0, 0x55555555}, {"pairs of bits", 0, 0x33333333},
    {"bytes", 0, 0x00ff00ff}, {"addresses", 1, 0},        {"scrambled addresses", 0x9e3779b1, 0x7f4a7c15}};

void set_pattern(Session& block, const char* function, const Pattern& pattern, bool is_inverse, uint64_t first_word) {
  // The high bits too, or blocks 16 GB apart would be alike.
  const uint32_t first = pattern.first + pattern.step * static_cast<uint32_t>(first_word + (first_word >> 32) * 7919);
  block.set_scalar(function, "step", is_inverse ? -pattern.step : pattern.step);
  block.set_scalar(function, "first", is_inverse ? ~first : first);
}

// Gives false after a fault.
bool passes(std::list<Session>& blocks, const Pattern& pattern, bool is_inverse) {
  int64_t wrong = 0, first_wrong = 0;
  for (const char* function : {"write", "check"}) {
    int64_t start = 0;
    for (Session& block : blocks) {
      set_pattern(block, function, pattern, is_inverse, start / 4);
      block.run(function);
      std::vector<float> counts(block.plan().state.at("cells").bytes() / kRowBytes);
      if (function == std::string_view("check")) block.get_output(function, "wrong", counts);
      for (const float count : counts) {
        if (count != 0 && wrong == 0) first_wrong = start;
        wrong += count == 0 ? 0 : count >= 1 && count <= kColumns ? static_cast<int64_t>(count) : 1;
        start += kRowBytes;
      }
    }
  }
  if (wrong > 0) {
    tell_fault("memory_wrong",
               fmt::format("changed {} of the pattern '{}'{} in its memory, first about {} in", count_of(wrong, "word"),
                           pattern.name, is_inverse ? ", inverted," : "", format_bytes(first_wrong)));
  }
  return wrong == 0;
}

}  // namespace

std::vector<Plan> memory_plans(const Target& target) {
  std::vector<Plan> plans;
  for (const int64_t rows : kBlockRows) {
    Recorder recorder({});
    const auto cells = [&] { return state(Scope() / "cells", {rows, kColumns}, zeros, DType::i32); };
    const auto pattern = [&] {
      const Tensor index = arange(rows).unsqueeze(1) * kColumns + arange(kColumns);
      return index * recorder.input("step", {}, DType::i32) + recorder.input("first", {}, DType::i32);
    };
    recorder.record("write", [&] { assign(cells(), pattern()); });
    recorder.record("check", [&] { recorder.output("wrong", where(cells() == pattern(), 0.0, 1.0).sum(1)); });
    plans.push_back(compile(recorder.program(), target));
  }
  return plans;
}

void probe_memory(Device& device, int64_t bytes) {
  tell_parent("stage", "testing its memory");
  std::list<Session> blocks;
  int64_t taken = 0, tested = 0;
  for (const Plan& plan : memory_plans(device.target())) {
    for (; taken + plan.arena_bytes <= bytes; taken += plan.arena_bytes)
      tested += blocks.emplace_back(plan, device).plan().state.at("cells").bytes();
  }
  if (blocks.empty()) refuse("too little memory is free to test it");
  for (const Pattern& pattern : kPatterns) {
    if (!passes(blocks, pattern, false) || !passes(blocks, pattern, true)) return;
  }
  tell_parent("measured", {{"memory_tested_mb", tested >> 20}});
}

}  // namespace scoria::inline doctor
