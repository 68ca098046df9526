// rank_member SCENE DEVICE plays one rank. rank_member launch COUNT SCENE DEVICE starts that many.
#include <csignal>
#include <map>
#include <thread>

#include "base/console.h"
#include "base/environment.h"
#include "base/hash.h"
#include "base/interrupts.h"
#include "engine/device/world.h"
#include "engine/device/world_ending.h"
#include "fleet/process.h"
#include "fleet/ranks.h"
#include "ranks/member/attention.h"
#include "ranks/member/cases.h"

namespace scoria {
namespace {

using Kind = CollectiveKind;

void say(const std::string& line) { print_result(line + "\n"); }

// One rank of a job, with its device.
class Member {
 public:
  explicit Member(const std::string& device) : device_(open_rank_device(device, 0)) {}

  void describe() {
    const bool child_is_rank = run_process({{program_path(), "is-rank"}}, 60).output != "false\n";
    std::string joined;
    for (const std::string& part : world_.all_gather<std::string>(std::string(world_.rank(), 'a' + world_.rank())))
      joined += part + ";";
    say(fmt::format("rank {} of {}, local {} of {}, {} {} rows {}, child {}", world_.rank(), world_.size(),
                    world_.local_rank(), world_.local_size(), joined, device_->kind(),
                    device_->target().batch_block_rows, child_is_rank));
  }

  // Two sessions, and three runs of the last, since a GPU may turn the second into a graph.
  void every_kind() {
    const std::vector<Case> cases = every_case(world_.rank(), world_.size());
    for (const int rounds : {1, 3}) {
      Session session(plan_of(cases, world_.rank()), *device_);
      for (int round = 0; round < rounds; ++round) run_and_check(session, cases, world_.rank(), round);
    }
    if (world_.rank() == 0) say("all are right");
  }

  void one_kind(Kind kind) {
    const std::vector<Case> cases{{{kind, DType::f32, everyone(), 2 * world_.size() + 1, 100}}};
    Session session(plan_of(cases, world_.rank()), *device_);
    run_and_check(session, cases, world_.rank(), 0);
  }

  // Of sums whose rounding depends on their order, while ranks come late by turns.
  void print_bits() {
    const std::vector<Case> cases{{{Kind::all_reduce, DType::f32, everyone(), 1, 50000}},
                                  {{Kind::all_reduce, DType::f32, everyone(), 1, 100}}};
    Session session(plan_of(cases, world_.rank()), *device_);
    std::vector<float> values(50000);
    for (size_t i = 0; i < values.size(); ++i) values[i] = 1.0F / static_cast<float>(3 + i + 7 * world_.rank());
    for (int late = 0; late < world_.size(); ++late) {
      Digest bits;
      for (const char* name : {"input 0", "input 1"})
        session.write(slot(session, name), values.data(), slot(session, name).bytes());
      if (late == world_.rank()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      session.run("main");
      std::vector<float> sums(values.size());
      for (const char* name : {"result 0", "result 1"}) {
        session.read(slot(session, name), sums.data(), slot(session, name).bytes());
        bits.add(sums.data(), slot(session, name).bytes());
      }
      say(bits.finish());
    }
  }

  // Its ends and the bytes around 2^30 and 2^31 are marked.
  void send_huge() {
    constexpr int64_t kBytes = (int64_t{1} << 31) + 4096;
    const Kind kind = world_.rank() == 0 ? Kind::send : Kind::receive;
    Session session(plan_of({{{kind, DType::f32, {0, 1, 2}, 1, kBytes / 4}, true}}, world_.rank()), *device_);
    const std::vector<int64_t> places{0, (1 << 30) - 4, (int64_t{1} << 31) - 4, kBytes - 8};
    for (const int64_t place : places) {
      const int64_t mark = kind == Kind::send ? ~place : 0;
      session.write(slot(session, "input 0"), &mark, 8, place);
    }
    session.run("main");
    for (const int64_t place : places) {
      int64_t mark = 0;
      session.read(slot(session, "input 0"), &mark, 8, place);
      if (mark != ~place) fail("byte {} did not arrive", place);
    }
  }

  void attend() {
    check_attention_cut_by_position(*device_, world_.rank(), world_.size());
    if (world_.rank() == 0) say("all are right");
  }

  void disagree() {
    const Session session(plan_of({{{Kind::all_reduce, DType::f32, everyone(), 1, is_last() ? 9 : 8}}}, world_.rank()),
                          *device_);
  }

  // The last rank does that, while the others wait for it in a collective.
  void upset(const std::function<void()>& mishap, double timeout = 300) {
    const std::vector<Case> cases{{{Kind::all_reduce, DType::f32, everyone(), 1, 50000}}};
    Session session(plan_of(cases, world_.rank()), *device_);
    world_.barrier();
    world_.set_timeout(timeout / scaled_timeout(1));
    if (is_last()) mishap();
    run_and_check(session, cases, world_.rank(), 0);
  }

  void print_slots() {
    if (is_last())
      say(fmt::format("{} on {}", device_->kind(), environment_variable("SCORIA_SLOTS").value_or("no lease")));
  }

  void leave_early() {
    if (!is_last()) world_.all_gather<std::string>("a question");
  }

  // It takes longer than mpirun would let it live.
  void save_when_interrupted() {
    catch_interrupts();
    world_.barrier();
    if (world_.rank() == 0) write_file(*environment_variable("READY_FILE"), "");
    while (interrupt_received() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    world_.barrier();
    say(fmt::format("rank {} saved after signal {}", world_.rank(), interrupt_received()));
  }

 private:
  RankGroup everyone() const { return {0, 1, world_.size()}; }
  bool is_last() const { return world_.rank() == world_.size() - 1; }
  static const Slot& slot(const Session& session, const char* name) { return session.plan().state.at(name); }

  std::unique_ptr<Device> device_;
  World& world_ = World::current();
};

const std::map<std::string, void (*)(Member&)> kScenes{
    {"describe", [](Member& member) { member.describe(); }},
    {"every-kind", [](Member& member) { member.every_kind(); }},
    {"gather", [](Member& member) { member.one_kind(Kind::all_gather); }},
    {"scatter", [](Member& member) { member.one_kind(Kind::reduce_scatter); }},
    {"slots", [](Member& member) { member.print_slots(); }},
    {"bits", [](Member& member) { member.print_bits(); }},
    {"huge", [](Member& member) { member.send_huge(); }},
    {"attention", [](Member& member) { member.attend(); }},
    {"disagree", [](Member& member) { member.disagree(); }},
    {"all-refuse", [](Member&) { refuse("the input is bad"); }},
    {"one-fails", [](Member& member) { member.upset([] { fail("the disk is full"); }); }},
    {"one-dies", [](Member& member) { member.upset([] { (void)std::raise(SIGKILL); }); }},
    {"one-stops", [](Member& member) { member.upset([] { (void)std::raise(SIGSTOP); }, 0.3); }},
    {"impatient", [](Member& member) { member.upset([] {}, 1); }},
    {"one-leaves", [](Member& member) { member.leave_early(); }},
    {"interrupted", [](Member& member) { member.save_when_interrupted(); }}};

ExitStatus play(const std::vector<std::string>& words) {
  if (words.at(0) == "launch")
    return run_local_ranks({std::stoi(words.at(1)), words.at(3), {words.at(2), words.at(3)}}, program_path());
  if (words[0] == "refuse-early") refuse("the flag is bad");
  if (words[0] == "is-rank") {
    say(fmt::format("{}", is_launched_rank()));
  } else {
    Member member(words.at(1));
    kScenes.at(words[0])(member);
  }
  return ExitStatus::passed;
}

}  // namespace
}  // namespace scoria

// NOLINTNEXTLINE(bugprone-exception-escape): only printing the error itself can still throw.
int main(int argc, char** argv) {
  return scoria::run_to_the_end([&] { return scoria::play({argv + 1, argv + argc}); });
}
