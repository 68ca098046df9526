#include "cli/commands.h"
#include "tasks/rows/recording.h"
#include "tasks/synthetic/recording.h"
#include "tasks/text/language_model.h"

namespace scoria::cli {
namespace {

class Record final : public CliCommand {
  void declare(Flags& flags) override {
    flags.required("module", module_, "");
    flags.required("folder", folder_, "");
  }

  ExitStatus run() override {
    const std::array tasks{TaskRecorder{&kTextModel, text::record_here}, TaskRecorder{&kRowsModel, rows::record_here},
                           TaskRecorder{&kSyntheticModel, synthetic::record_here}};
    record_for_parent(module_, folder_, tasks);
    return ExitStatus::passed;
  }

  std::string module_, folder_;
};

}  // namespace

std::unique_ptr<CliCommand> record_command() { return std::make_unique<Record>(); }

}  // namespace scoria::cli
