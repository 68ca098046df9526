#include "cli/common.h"
#include "train/trainer.h"

namespace scoria {
namespace {

class PlanCommand final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_run_request(flags, request_);
    device_.declare(flags);
    flags.option("--target", target_, "cpu");
    flags.option("--vocab-size", vocab_, "Where there is no --data (default: 8192)");
    flags.option("--emit", emit_, "A folder for the graphs, the launches and the kernels' source");
  }

  Outcome produce() override {
    if (target_ != "cpu") refuse("--target {}: this build plans for the CPU only", target_);
    check_range("--vocab-size", vocab_, 1, 1 << 24);
    request_.precision = device_.precision;
    return plan_training(request_, vocab_, emit_, *device_.open());
  }

  RunRequest request_;
  DeviceFlags device_;
  std::string target_ = "cpu", emit_;
  int64_t vocab_ = 8192;
};

}  // namespace

std::unique_ptr<CliCommand> plan_command() { return std::make_unique<PlanCommand>(); }

}  // namespace scoria
