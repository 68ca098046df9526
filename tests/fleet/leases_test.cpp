#include "fleet/leases.h"

#include <sys/stat.h>

#include "support/machines.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Two hives of four, which alternate. Each Leases stands for another process.
class Leasing : public testing::Test {
 protected:
  static Machine two_hives() {
    Machine machine;
    for (int number = 0; number < 8; ++number) {
      Gpu& gpu =
          machine.gpus.emplace_back(Gpu{.key = SyntheticMachine::key(number), .arch = "gfx90a", .index = number});
      for (int other = 0; other < 8; ++other)
        gpu.links[SyntheticMachine::key(other)] = other % 2 == number % 2 ? GpuLink{true, 15} : GpuLink{false, 72};
    }
    return machine;
  }

  Leasing() { ::setenv("SCORIA_LOCK_DIR", (folder_ / "locks").c_str(), 1); }

  LeaseRequest any(int count) const { return {slots_.numbers(), count, "a test"}; }
  Lease hold(const SlotNumbers& numbers) const {
    return Leases(slots_).try_take({numbers, static_cast<int>(numbers.size())}).value();
  }

  TemporaryDirectory folder_;
  Slots slots_{two_hives(), {}};
};

TEST_F(Leasing, SeveralGpusComeFromOneHiveAndSingleOnesSpareTheOther) {
  Leases leases(slots_);
  const Lease first = leases.try_take(any(1)).value(), second = leases.try_take(any(1)).value();
  EXPECT_THAT(first.slots(), ElementsAre(0));
  EXPECT_THAT(second.slots(), ElementsAre(2));
  EXPECT_THAT(leases.try_take(any(2)).value().slots(), ElementsAre(4, 6));
  EXPECT_THAT(leases.try_take(any(4)).value().slots(), ElementsAre(1, 3, 5, 7));
  EXPECT_EQ(leases.try_take(any(6)).value().slots().size(), 6);
  EXPECT_THAT(leases.holder_of(2), HasSubstr("a test (user"));
  EXPECT_EQ(leases.holder_of(1), "");
}

TEST_F(Leasing, AWideRequestWaitsForOneHiveAndIsNotOvertaken) {
  std::optional<Lease> even = hold({0}), odd = hold({1});
  Leases wide(slots_), narrow(slots_);
  EXPECT_FALSE(wide.try_take(any(4)));
  EXPECT_FALSE(narrow.try_take(any(1)));
  odd.reset();
  EXPECT_FALSE(narrow.try_take(any(1)));
  const Lease granted = wide.try_take(any(4)).value();
  EXPECT_THAT(granted.slots(), ElementsAre(1, 3, 5, 7));
  EXPECT_TRUE(narrow.try_take(any(1)));
}

TEST_F(Leasing, AWaiterHoldsUpOnlyTheSlotsThatItWantsAndOnlyWhileItLives) {
  const Lease held = hold({0});
  std::optional<Leases> waiter(slots_);
  EXPECT_FALSE(waiter->try_take({{0, 2}, 2}));
  EXPECT_TRUE(Leases(slots_).try_take({{4}, 1}));
  EXPECT_FALSE(Leases(slots_).try_take({{2}, 1}));
  waiter.reset();
  EXPECT_TRUE(Leases(slots_).try_take({{2}, 1}));
}

TEST_F(Leasing, ASuspendedWaiterLosesItsPlace) {
  const Lease held = hold({0});
  Leases suspended(slots_);
  EXPECT_FALSE(suspended.try_take(any(8)));
  EXPECT_TRUE(Leases(slots_).take(any(1)));
}

TEST_F(Leasing, AQuarantinedGpuIsPassedOver) {
  set_quarantine(SyntheticMachine::key(0), "it smokes");
  Leases leases(slots_);
  EXPECT_THAT(leases.try_take(any(4)).value().slots(), ElementsAre(1, 3, 5, 7));
  EXPECT_FALSE(leases.can_grant(any(8)));
  EXPECT_THAT(quarantine_of(SyntheticMachine::key(0)), testing::EndsWith("Z: it smokes"));
  set_quarantine(SyntheticMachine::key(0), "");
  EXPECT_TRUE(leases.try_take(any(8)));
}

TEST_F(Leasing, OtherUsersCanUseTheFilesButNotPlantLinks) {
  namespace fs = std::filesystem;
  const mode_t before = ::umask(077);
  const Leases leases(slots_);
  ::umask(before);
  EXPECT_EQ(fs::status(folder_ / "locks").permissions(), fs::perms::all | fs::perms::sticky_bit);
  for (const auto& entry : fs::directory_iterator(folder_ / "locks"))
    EXPECT_EQ(entry.status().permissions(), static_cast<fs::perms>(0666));
  put(folder_ / "precious", "kept");
  fs::create_symlink(folder_ / "precious", folder_ / "locks/key.quarantine");
  EXPECT_THAT(error_of([] { set_quarantine("key", "x"); }), HasSubstr("cannot open"));
  EXPECT_EQ(read_file(folder_ / "precious"), "kept");
}

TEST_F(Leasing, RunnersThatCutTheCoresDifferentlyStillExcludeEachOther) {
  const Slots whole({}, 1), by_core({}, std::ssize(allowed_cpus()));
  const Lease core = Leases(by_core).try_take({{by_core.lanes() - 1}, 1}).value();
  EXPECT_EQ(whole[0].cpus, allowed_cpus());
  EXPECT_FALSE(Leases(whole).try_take({{0}, 1}));
}

}  // namespace
}  // namespace scoria
