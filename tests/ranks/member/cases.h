#pragma once

#include "engine/runtime/session.h"

namespace scoria {

struct Case {
  CollectiveOp op;
  bool is_in_place = false;
};

// Its function "main" starts these in turn and then waits for them, last first. Collective n has the state "input n"
// and "result n", which are one for those in place.
Plan plan_of(const std::vector<Case>& cases, int rank);

// Every kind, type and way of sharing out, on every group that a mesh of the ranks can have.
std::vector<Case> every_case(int rank, int ranks);

// Runs it on data that depends on rank and `round`, and fails unless every result is right.
void run_and_check(Session& session, const std::vector<Case>& cases, int rank, int round);

}  // namespace scoria
