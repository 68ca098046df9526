#include "support/support.h"

#include "base/environment.h"

namespace scoria {

Path source_directory() { return SCORIA_SOURCE_DIR; }

std::optional<Path> test_data(const Path& name) {
  const auto root = environment_variable("SCORIA_TEST_DATA");
  if (!root) return std::nullopt;
  return Path(*root) / name;
}

Command scoria_command(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), (program_path().parent_path() / "scoria").string());
  return {.arguments = std::move(arguments)};
}

Command with_little_disk(Command command, int kilobytes) {
  command.arguments.insert(command.arguments.begin(),
                           {"bash", "-c", fmt::format("ulimit -f {} && exec \"$@\"", kilobytes), "bash"});
  return command;
}

bool eventually(const std::function<bool()>& condition) {
  for (const Stopwatch clock; !condition(); Process::await_any({}, 0.005)) {
    if (clock.seconds() > scaled_timeout(60)) return false;
  }
  return true;
}

bool has_ended(int process) { return !std::filesystem::exists(fmt::format("/proc/{}", process)); }

ProcessResult run_scoria(std::vector<std::string> arguments) {
  return run_process(scoria_command(std::move(arguments)), 300);
}

}  // namespace scoria
