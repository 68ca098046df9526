#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "fleet/process.h"

namespace scoria {

using Arguments = std::vector<std::string>;

Path source_directory();
// A file or folder under SCORIA_TEST_DATA, or nothing if that is unset.
std::optional<Path> test_data(const Path& name);

// The built program with `arguments`.
Command scoria_command(std::vector<std::string> arguments);
// Files then cannot grow beyond `kilobytes`, as on a full disk.
Command with_little_disk(Command command, int kilobytes);
ProcessResult run_scoria(std::vector<std::string> arguments);

// Whether it comes true within a minute, which SCORIA_TIMEOUT_SCALE stretches.
bool eventually(const std::function<bool()>& condition);
bool has_ended(int process);

// The message of the Error that `action` throws.
template <class Action>
std::string error_of(Action&& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error was thrown)";
}

}  // namespace scoria
