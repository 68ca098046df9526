#include "engine/compiler/parallel/schedule.h"

#include "support/support.h"

namespace scoria {
namespace {

using enum ScheduleKind;
using testing::HasSubstr;

int duration_of(ScheduleKind kind, int ranks, int stages, int micro_batches) {
  return simulate(make_schedule(kind, ranks, stages, micro_batches), stages, micro_batches).back().start + 1;
}

// The most forward passes whose activations a rank holds at once.
int most_in_flight(const std::vector<Action>& row) {
  int held = 0, most = 0;
  for (const Action& action : row) {
    held += action.kind == Action::Kind::forward ? 1 : action.kind == Action::Kind::weight_gradient ? -1 : 0;
    most = std::max(most, held);
  }
  return most;
}

TEST(Schedules, EveryKindIsCompleteAndFinishesAtEverySize) {
  for (int ranks = 2; ranks <= 5; ++ranks) {
    for (int micro_batches = 1; micro_batches <= 13; ++micro_batches) {
      for (const auto& [kind, loops] : {std::pair{gpipe, 1},
                                        {gpipe, 2},
                                        {one_f_one_b, 1},
                                        {one_f_one_b, 2},
                                        {one_f_one_b, 3},
                                        {interleaved_zero_bubble, 2},
                                        {interleaved_zero_bubble, 3},
                                        {v_zero_bubble, 2}}) {
        const int stages = loops * ranks;
        EXPECT_EQ(simulate(make_schedule(kind, ranks, stages, micro_batches), stages, micro_batches).size(),
                  3 * stages * micro_batches);
      }
    }
  }
}

TEST(Schedules, DualPipeVHasPyTorchsOrderAndFinishesAtEverySize) {
  // PyTorch's ScheduleDualPipeV for three ranks and seven micro-batches.
  EXPECT_EQ(make_schedule(dual_pipe_v, 3, 6, 7),
            parse_schedule("0F0,0F1,0F2,0F3,0F4,5F0,5I0,5W0,5F1,5I1,5W1,5F2,0F5,5B2,5F3,0B0,0F6,5B3,"
                           "5F4,0B1,5B4,5F5,0B2,5B5,5F6,0B3,5B6,0I4,0W4,0I5,0W5,0I6,0W6\n"
                           "1F0,1F1,1F2,4F0,1F3,4F1,4I0,4W0,4F2,1F4,4B1,4F3,1B0,1F5,4B2,4F4,1B1,1F6,"
                           "4B3,4F5,1B2,4B4,4F6,1B3,4B5,1B4,4I6,1I5,4W6,1I6,1W5,1W6\n"
                           "2F0,3F0,2F1,3F1,2F2,3F2,2F3,3B0,3F3,2B0,2F4,3B1,3F4,2B1,2F5,3B2,3F5,2B2,"
                           "2F6,3B3,3F6,2B3,3B4,2B4,3B5,2I5,3I6,2I6,2W5,3W6,2W6\n"));
  for (int ranks = 2; ranks <= 6; ++ranks) {
    for (int micro_batches = 2 * ranks; micro_batches <= 15; ++micro_batches) {
      const Schedule schedule = make_schedule(dual_pipe_v, ranks, 2 * ranks, micro_batches);
      EXPECT_EQ(simulate(schedule, 2 * ranks, micro_batches).size(), 6 * ranks * micro_batches);
      for (const std::vector<Action>& row : schedule) {
        EXPECT_LE(most_in_flight(row), 2 * ranks + 1);
        EXPECT_GE(std::ranges::count_if(row, &Action::overlaps), 2 * (micro_batches - 2 * ranks) + ranks + 1);
      }
    }
  }
}

TEST(Schedules, AlternatingBoundsTheMemory) {
  EXPECT_EQ(most_in_flight(make_schedule(gpipe, 4, 4, 16)[0]), 16);
  EXPECT_EQ(most_in_flight(make_schedule(one_f_one_b, 4, 4, 16)[0]), 4);
  EXPECT_EQ(most_in_flight(make_schedule(one_f_one_b, 4, 4, 16)[3]), 1);
  for (const ScheduleKind kind : {interleaved_zero_bubble, v_zero_bubble}) {
    for (const std::vector<Action>& row : make_schedule(kind, 4, 8, 32)) EXPECT_LE(most_in_flight(row), 11);
  }
}

TEST(Schedules, PuttingOffWeightGradientsShrinksTheBubble) {
  constexpr int kWork = 3 * 2 * 16;
  const int interleaved = duration_of(one_f_one_b, 4, 8, 16);
  for (const ScheduleKind kind : {interleaved_zero_bubble, v_zero_bubble}) {
    EXPECT_LT(duration_of(kind, 4, 8, 16), interleaved);
    // The last rank cannot start before the first micro-batch has reached it.
    EXPECT_EQ(duration_of(kind, 4, 8, 16), kWork + 3);
  }
}

TEST(Schedules, ATableReadsAlikeHoweverItWasSaved) {
  const Schedule clean = parse_schedule("0F0,0I0,0W0\n1F0,1I0,1W0\n");
  EXPECT_EQ(simulate(clean, 2, 1).size(), 6);
  for (const char* saved : {"sep=;\n0F0;;0B0;\n\n;1F0;1B0", " \"0f0\" ,\t0B0\n1F0, 1I0 ,1W0\n,,\n"})
    EXPECT_EQ(parse_schedule(saved), clean);
}

TEST(Schedules, AFaultyTableIsRefusedWithItsFault) {
  for (const auto& [table, fault] : {std::pair{"0F0,0B0\n1F0,1X0", "line 2: '1X0' is no action"},
                                     {"0F0,0I0\n1F0,1B0", "it lacks 0W0"},
                                     {"0F0,0F0,0B0\n1F0,1B0", "it has 0F0 twice"},
                                     {"0F0,0B0,0F1\n1F0,1B0", "it has 0F1, but there are 2 stages and 1 micro-batch"},
                                     {"0F0,1B0\n1F0,0B0", "stage 1 is on both rank 0 and rank 1"},
                                     {"0B0,0F0\n1F0,1B0", "never finish: 0I0 waits for 1I0, 1F0 waits for 0F0"}})
    EXPECT_THAT(error_of([&] { simulate(parse_schedule(table), 2, 1); }), HasSubstr(fault));
}

}  // namespace
}  // namespace scoria
