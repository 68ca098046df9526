#include <fcntl.h>

#include <csignal>

#include "cli/commands.h"
#include "device/world_ending.h"

namespace scoria {
namespace {

std::vector<CommandEntry> all_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back({"prepare", "Turn text into a tokenizer and a token corpus", prepare_command()});
  commands.push_back({"tokenize", "Print a file's token ids", tokenize_command()});
  commands.push_back({"train", "Train a recipe or a job file, on one device or many", train_command()});
  commands.push_back({"plan", "Show the memory and work that training would take", plan_command()});
  commands.push_back({"eval", "Score a run on validation text", eval_command()});
  commands.push_back({"sample", "Continue a text with a run's model", sample_command()});
  commands.push_back({"export", "Write a run's weights and tokenizer for other tools", export_command()});
  commands.push_back({"research", "Try edits to a recipe, and keep only real gains", nullptr, research_commands()});
  commands.push_back({"rec", "Train and score recommendation models", nullptr, rec_commands()});
  commands.push_back({"doctor", "Prove this machine's GPUs healthy, or say what is wrong", doctor_command()});
  commands.push_back({"bench", "Benchmark this machine, and compare runs", nullptr, bench_commands()});
  commands.push_back({"jobs", "Share out the GPUs among commands", nullptr, jobs_commands()});
  commands.push_back({"validate", "Prove that every parallel layout trains as one device does", validate_command()});
  commands.push_back({"record", "", record_command()});
  commands.push_back({"trial", "", trial_command()});
  commands.push_back({"check", "", check_command()});
  commands.push_back({"machine", "", machine_command()});
  commands.push_back({"probe", "", probe_command()});
  return commands;
}

// Otherwise the next file opened would take a closed stream's place, and get its messages. Writes to these still fail.
void fill_closed_streams() {
  for (int stream = 0; stream < 3; ++stream) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

int run(int argc, char** argv) {
  fill_closed_streams();
  // A closed pipe or a file-size limit then fails the write, which is reported, and does not kill the program.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  return run_to_the_end([&] { return dispatch(argc, argv, SCORIA_VERSION, all_commands()); });
}

}  // namespace
}  // namespace scoria

// NOLINTNEXTLINE(bugprone-exception-escape): only printing the error itself can still throw.
int main(int argc, char** argv) { return scoria::run(argc, argv); }
