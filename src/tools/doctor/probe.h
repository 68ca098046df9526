#pragma once

// What runs in the child `scoria probe KIND DEVICE...`. It tells its parent these, as in fleet/messages.h:
//
//   stage     what it is about to do, so that a hang or a crash has a place
//   gpu       a GPU as its runtime describes it
//   fault     {code, message} of a wrong result, which follows the device's name
//   caution   the same, of something that is no fault
//   obstacle  why it could not try, which is not the device's fault
//   rate      {name, size, value}
//   measured  {name: value}
//   digest    of a burn-in's first round
//   pair      {to, direct, through_host, gbps}
//
// and of collectives: collective {name, wrong (ranks), gbps}, stall (why a wait timed out) and status (of the ranks).

#include <string>
#include <vector>

#include "base/json.h"
#include "engine/runtime/session.h"

namespace scoria::inline doctor {

struct ProbeOptions {
  std::string kind;
  std::vector<std::string> devices;
  int64_t memory_mb = 0;  // 0: as much as is fair.
  double seconds = 0;
  bool is_large = false;
};

void probe_in_this_process(const ProbeOptions& options);

// All that the probes can need on a GPU.
std::vector<KernelSource> probe_kernels(const Target& target);

// The rest serves the probes, each in the file of its name.

void tell_fault(const char* code, const std::string& message);
// Different for each seed.
std::vector<uint32_t> noise(size_t words, uint32_t seed);
// Of the same bits with every run: no choice of kernels is timed or stored.
std::unique_ptr<Device> open_pinned(const std::string& name);

void probe_basics(Device& device);
void probe_memory(Device& device, int64_t bytes);
void probe_speed(Device& device, const std::string& name);
void probe_peers(const std::vector<std::string>& devices);
// The kind "collectives" starts a "collectives-rank" for each device, whose waits may take `seconds`.
void probe_collectives(const ProbeOptions& options);
void probe_burn_in(Device& device, double seconds, bool is_large);

std::vector<Plan> basics_plans(const Target& target);
std::vector<Plan> memory_plans(const Target& target);
std::vector<Plan> speed_plans(const Target& target);
Plan burn_in_plan(const Target& target, bool is_large);

// The size of the last matmul that is timed, as in AMD's acceptance test.
constexpr int64_t kFullGemm = 4000;

}  // namespace scoria::inline doctor
