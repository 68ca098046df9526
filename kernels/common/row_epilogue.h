#pragma once

// Generated code that takes whole rows of an operation's result, as a norm or a rotation must. As a launch of its own,
// it costs a write and a read of that result. A kernel that owns whole rows passes them through shared memory instead,
// where a team of neighbouring lanes takes each. The code is the same in both places, and so are its bits.

#include "common/call.h"
#include "common/early_loads.h"
#include "common/teams.h"

struct RowShape {
  int length;
  int team;             // At most a wave.
  int early_words = 0;  // The registers that a lane's early loads take.
};

// Between rows in shared memory. It keeps them in different banks, and aligned.
constexpr int kRowPadding = 8;

// body(the row's number, the lane's number in its team, whether it may write, the row's first element, meanwhile...)
template <RowShape Shape, class Body>
struct RowEpilogue {
  static constexpr int kLength = Shape.length, kTeam = Shape.team, kEarlyWords = Shape.early_words;
  bool keeps_result;  // Known only at run time, so that a check can see the result of the very kernel that will run.
  Body body;
};
struct NoRowEpilogue {};
template <class T>
concept TakesRows = requires { T::kLength; };

template <RowShape Shape, class Body>
INLINE RowEpilogue<Shape, Body> row_epilogue(int keeps_result, Body body) {
  return {keeps_result != 0, body};
}

// One that does not exist still has a number that does, since all lanes take part in a team's sums.
template <class T>
struct HeldRow {
  T* elements;
  long number;
  bool exists;
};

// `Threads` threads, of which this is number `thread`, share out the rows locate(0) to locate(Count - 1). With
// `SpareRegisters`, each team has the loads of as many rows under way as those hold.
template <int Count, int Threads, int SpareRegisters = 0, class T, TakesRows Epilogue>
INLINE void finish_rows(const Epilogue& epilogue, T* result, unsigned thread, auto locate) {
  constexpr int kLength = Epilogue::kLength, kTeam = Epilogue::kTeam, kTeams = Threads / kTeam;
  constexpr int kVector = min(kLength & -kLength, 8), kRounds = ceil_div(Count, kTeams);
  constexpr int kFitting = min(SpareRegisters / max(Epilogue::kEarlyWords, 1), kRounds & -kRounds);
  constexpr int kAtOnce = kFitting >= 4 ? 4 : kFitting >= 2 ? 2 : 1;
  const int lane = thread % kTeam;
  const auto finish_row = [&](unsigned own, auto... meanwhile) INLINED {
    const HeldRow<T> row = locate(Count % kTeams == 0 ? own : min<unsigned>(own, Count - 1));
    const bool has_row = row.exists && (Count % kTeams == 0 || own < Count);
    if (epilogue.keeps_result && has_row) {
      _Pragma("nounroll") for (int i = lane * kVector; i < kLength; i += kTeam * kVector) {
        store<kVector>(result + row.number * kLength + i, load<kVector, kVector>(row.elements + i));
      }
    }
    epilogue.body(row.number, lane, has_row, row.elements, meanwhile...);
  };
  _Pragma("nounroll") for (unsigned first = 0; first < Count; first += kAtOnce * kTeams) {
    const unsigned own = first + thread / kTeam;
    if constexpr (SpareRegisters == 0) {
      finish_row(own);
    } else {
      nested<kAtOnce>([&](int turn, auto later_turns) INLINED { finish_row(own + turn * kTeams, later_turns); });
    }
  }
}

// After a kernel or a vendor's library has written the result, which is the table's `entry`.
template <class T, long Rows, int Threads, TakesRows Epilogue>
INLINE void apply_row_epilogue(const Call& call, int entry, const Epilogue& epilogue) {
  const long own = long{call.group} * (Threads / Epilogue::kTeam) + thread_index() / Epilogue::kTeam;
  const long row = min(own, Rows - 1);
  epilogue.body(row, thread_index() % Epilogue::kTeam, own < Rows, call.operand<T>(entry) + row * Epilogue::kLength);
}
