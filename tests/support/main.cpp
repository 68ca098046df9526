#include <gmock/gmock.h>

#include <cstdlib>

#include "base/environment.h"

// NOLINTNEXTLINE(bugprone-exception-escape): an exception here should end the test program.
int main(int argc, char** argv) {
  // Tests share one kernel cache in the build folder, and never touch the user's.
  ::setenv("HF_HUB_OFFLINE", "1", 1);
  ::setenv("SCORIA_HOME", (scoria::program_path().parent_path() / "test-home").c_str(), 1);
  ::setenv("SCORIA_LOCK_DIR", (scoria::program_path().parent_path() / "test-locks").c_str(), 1);
  // `--device auto` is the CPU, whatever the machine has.
  for (const char* variable : {"SCORIA_GPU_LIBRARIES", "SCORIA_SYSROOT"})
    ::setenv(variable, (scoria::program_path().parent_path() / "nothing").c_str(), 1);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
