#include "pretrain/commands.h"
#include "train/plan_report.h"

namespace scoria::pretrain {

Outcome plan_job(const Job& job, const std::string& precision, const Target& target, const Room& room,
                 const Path& emit) {
  const RunSettings settings = job.settings(precision, target, /*bos=*/0);
  const PlannedRun run = job.plan(job.record(settings), job.mesh().stage_size() - 1, target);
  Outcome outcome = describe_plan(run, settings, target, room, emit);
  Json result = parse_json(outcome.json);
  result["flops_per_token"] = job.model.flops_per_token(settings.seq_len);
  outcome.json = to_text(result);
  return outcome;
}

}  // namespace scoria::pretrain
