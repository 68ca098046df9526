// For LD_PRELOAD. `scoria train` runs the shell command in HOOK before it begins.
#include <cstdlib>
#include <cstring>

namespace {

// glibc gives a constructor the arguments of main.
[[gnu::constructor]] void run_hook(int argc, char** argv) {
  const char* script = std::getenv("HOOK");
  // NOLINTNEXTLINE(bugprone-command-processor): that is its job.
  if (script != nullptr && argc > 1 && std::strcmp(argv[1], "train") == 0) std::system(script);
}

}  // namespace
