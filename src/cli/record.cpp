#include "cli/commands.h"

namespace scoria {
namespace {

class Record final : public CliCommand {
 public:
  explicit Record(RecordFunction record) : record_(record) {}

 private:
  void declare(Flags& flags) override {
    flags.required("module", module_, "");
    flags.required("folder", folder_, "");
  }

  ExitStatus run() override {
    record_(module_, folder_);
    return ExitStatus::passed;
  }

  RecordFunction record_;
  std::string module_, folder_;
};

}  // namespace

std::unique_ptr<CliCommand> record_command(RecordFunction record) { return std::make_unique<Record>(record); }

}  // namespace scoria
