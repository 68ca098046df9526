// Runs the peer probe from each GPU, and works out whom to blame.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "fleet/messages.h"
#include "report/escape.h"
#include "tools/doctor/prober.h"

namespace scoria::inline doctor {
namespace {

// Each costs a whole deadline.
constexpr size_t kMostBroken = 4;

struct BadPair {
  const Subject *from, *to;
  std::string how;
};

class Pairs {
 public:
  Pairs(Examination& examination, const Subjects& gpus, double timeout)
      : exam_(examination), gpus_(gpus), timeout_(timeout) {}

  std::map<const Subject*, double> run() {
    for (const Subject* from : gpus_) {
      Subjects rest = gpus_;
      std::erase(rest, from);
      while (!rest.empty() && broken_.size() < kMostBroken && obstacle_.empty()) copy_from(from, rest);
      if (!rest.empty()) rates_.erase(from);
    }
    blame("peer_copy_wrong", wrong_);
    blame("peer_copy_failed", broken_);
    if (!obstacle_.empty())
      exam_.find("probe_impossible", Severity::error, {}, "copies between GPUs could not be tested: " + obstacle_,
                 "Remove that cause, and run scoria doctor --level 2 again.");
    return rates_;
  }

 private:
  // Takes from `rest` those that it got to.
  void copy_from(const Subject* from, Subjects& rest) {
    Subjects devices{from};
    devices.insert(devices.end(), rest.begin(), rest.end());
    const ProcessResult child = run_process(probe_command_for("peers", devices, exam_.machine), timeout_);
    std::string stage, failure = child.timed_out ? "hangs" : "fails: its process " + child.ending();
    for (const Json& message : messages_in(child.output)) {
      stage = message.value("stage", stage);
      obstacle_ = one_line(message.value("obstacle", obstacle_));
      if (message.contains("fault")) failure = message["fault"].at("message");
      if (!message.contains("pair")) continue;
      const Json& pair = message["pair"];
      const Subject* to = devices.at(pair.at("to"));
      std::erase(rest, to);
      stage.clear();
      rates_[from] = std::max(rates_[from], pair.at("gbps").get<double>());
      const bool direct = pair.at("direct"), through_host = pair.at("through_host");
      if (!direct || !through_host)
        wrong_.push_back({from, to,
                          fmt::format("changes the data {}", direct         ? "through the host"
                                                             : through_host ? "directly, but not through the host"
                                                                            : "on both paths")});
      if (!pair.at("has_peer_access"))
        exam_.find("no_peer_access", Severity::info, {},
                   "some GPUs cannot reach each other directly, so their copies pass through the host",
                   "Turn on Resizable BAR in the BIOS");
    }
    if (rest.empty() || !obstacle_.empty()) return;
    broken_.push_back(
        {from, rest[0],
         stage == "directly" ? failure + " on the direct path, though it works through the host" : failure});
    rest.erase(rest.begin());
  }

  // A GPU is at fault if every bad pair has it, and no other GPU is in them all.
  void blame(const char* code, const std::vector<BadPair>& pairs) {
    if (pairs.empty()) return;
    Subjects in_all, in_any;
    for (const Subject* gpu : gpus_) {
      const auto count =
          std::ranges::count_if(pairs, [&](const BadPair& pair) { return pair.from == gpu || pair.to == gpu; });
      if (count > 0) in_any.push_back(gpu);
      if (count == std::ssize(pairs)) in_all.push_back(gpu);
    }
    const std::string example =
        fmt::format("a copy from {} to {} {}", pairs[0].from->name(), pairs[0].to->name(), pairs[0].how);
    if (in_all.size() == 1)
      return exam_.find_fault(code, in_all,
                              fmt::format("{} is in all {} bad pairs; {}", in_all[0]->name(), pairs.size(), example),
                              reset_advice(*in_all[0]));
    std::string others;
    for (const BadPair& pair : std::span(pairs).subspan(1, std::min<size_t>(pairs.size() - 1, 16)))
      others += fmt::format("{}{} to {}", others.empty() ? "; also bad: " : ", ", pair.from->device, pair.to->device);
    exam_.find(code, Severity::error, in_any, example + others,
               "Boot with iommu=pt, and turn off PCIe ACS in the BIOS; sudo lspci -vvv | grep ACSCtl shows it");
  }

  Examination& exam_;
  const Subjects& gpus_;
  double timeout_;
  std::map<const Subject*, double> rates_;
  std::vector<BadPair> wrong_, broken_;
  std::string obstacle_;
};

}  // namespace

std::map<const Subject*, double> probe_all_pairs(Examination& examination, const Subjects& gpus,
                                                 double timeout_seconds) {
  return Pairs(examination, gpus, timeout_seconds).run();
}

}  // namespace scoria::inline doctor
