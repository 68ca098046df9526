// `mutate COUNT FOLDER...` adds so many changed copies of the seeds in each folder, the same ones every time. It is
// apart from the fuzzer, whose instrumented code would take minutes for that.
#include <span>

#include "base/console.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"
#include "fuzz/mutate/mutation.h"

namespace scoria::fuzz {
namespace {

// A long seed gets fewer copies, so that each takes the reader about as long.
constexpr size_t kMostChanges = 3, kBytesOfShortSeed = 2048;

void add_copies(const Path& folder, size_t count) {
  const size_t seeds = std::distance(std::filesystem::directory_iterator(folder), {});
  for (size_t seed = 0; seed < seeds; ++seed) {
    const std::string text = read_file(folder / fmt::format("seed-{}", seed));
    for (size_t copy = 0; copy <= count / seeds / (1 + text.size() / kBytesOfShortSeed); ++copy) {
      const std::string name = fmt::format("changed-{}-{}", seed, copy);
      std::string input = text;
      for (size_t change = 0; change <= copy % kMostChanges; ++change) input = mutated(input, hash64(name) + change);
      write_file(folder / name, input, /*durable=*/false);
    }
  }
}

}  // namespace
}  // namespace scoria::fuzz

int main(int count, char** arguments) try {
  for (const char* folder : std::span(arguments, count).subspan(2))
    scoria::fuzz::add_copies(folder, scoria::whole_number<size_t>(arguments[1]).value());
  return 0;
} catch (const std::exception& error) {
  scoria::note("error: {}", error.what());
  return 2;
}
