#pragma once

#include "base/files.h"
#include "cli/flags.h"

namespace scoria::cli {

std::vector<CommandEntry> all_commands();

// One function a command, each defined in the file of its name.
std::unique_ptr<CliCommand> prepare_command();
std::unique_ptr<CliCommand> tokenize_command();
std::unique_ptr<CliCommand> train_command();
std::unique_ptr<CliCommand> finetune_command();
std::unique_ptr<CliCommand> plan_command();
std::unique_ptr<CliCommand> eval_command();
std::unique_ptr<CliCommand> sample_command();
std::unique_ptr<CliCommand> export_command();
std::unique_ptr<CliCommand> doctor_command();
std::unique_ptr<CliCommand> validate_command();
std::unique_ptr<CliCommand> example_command();
std::unique_ptr<CliCommand> completion_command();
std::vector<CommandEntry> jobs_commands();
std::vector<CommandEntry> research_commands();
std::vector<CommandEntry> rec_commands();
std::vector<CommandEntry> bench_commands();
// What ./x kit, a kit's `run`, shells and child processes run.
std::vector<CommandEntry> kit_commands();
std::unique_ptr<CliCommand> complete_command();
std::unique_ptr<CliCommand> record_command();
std::unique_ptr<CliCommand> trial_command();
std::unique_ptr<CliCommand> check_command();
std::unique_ptr<CliCommand> machine_command();
std::unique_ptr<CliCommand> probe_command();

}  // namespace scoria::cli
