#include "base/console.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/files.h"

namespace scoria::inline base {
namespace {

std::mutex console_mutex;
bool progress_open = false;
std::atomic<bool> is_silent = false;

// A closed standard error must not stop the work, so failures are ignored.
void write_to_stderr(std::string_view text) { (void)std::fwrite(text.data(), 1, text.size(), stderr); }

void close_progress() {
  if (std::exchange(progress_open, false)) write_to_stderr("\n");
}

}  // namespace

void print_result(std::string_view text) {
  end_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_to_store("cannot write to standard output: {}", system_error_text());
  }
}

void print_message(std::string_view line) {
  // A warning may be about this rank's own device.
  if (is_silent && !line.starts_with("warning: ") && !line.starts_with("error: ")) return;
  const std::scoped_lock lock(console_mutex);
  close_progress();
  write_to_stderr(fmt::format("{}\n", line));
}

Silence::Silence(bool is_wanted) : was_silent_(is_silent.exchange(is_wanted)) {}
Silence::~Silence() { is_silent = was_silent_; }

bool progress_redraws() { return ::isatty(STDERR_FILENO) != 0; }

void show_progress(std::string_view line) {
  if (!progress_redraws() || is_silent) return print_message(line);
  const std::scoped_lock lock(console_mutex);
  write_to_stderr(fmt::format("\r{}    ", line));
  progress_open = true;
}

void end_progress() {
  const std::scoped_lock lock(console_mutex);
  close_progress();
}

}  // namespace scoria::inline base
