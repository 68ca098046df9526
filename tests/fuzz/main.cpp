// libFuzzer's entry points. `fuzz --reader=NAME FLAGS...` fuzzes one, and `fuzz --write-seeds FOLDER` writes the seeds.
#include <sanitizer/common_interface_defs.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <span>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "data/byte_source.h"
#include "fuzz/mutate/mutation.h"
#include "fuzz/readers.h"

namespace scoria::fuzz {
namespace {

std::optional<Reader> chosen_reader;

std::vector<Reader> all_readers() {
  std::vector<Reader> all;
  for (const auto part : {data_readers, settings_readers, record_readers, model_readers, internal_readers})
    std::ranges::move(part(), std::back_inserter(all));
  return all;
}

void read_as(const Reader& reader, std::string_view bytes) {
  static const TemporaryDirectory room(::access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
  const TemporaryDirectory folder(room.path());
  write_file(folder / reader.file, bytes, /*durable=*/false);
  reader.read(folder / reader.file);
}

void write_seeds(const Path& folder) {
  for (const Reader& reader : all_readers()) {
    read_as(reader, reader.seeds.at(0));
    make_directories(folder / reader.name);
    for (size_t i = 0; i < reader.seeds.size(); ++i)
      write_file(folder / reader.name / fmt::format("seed-{}", i), reader.seeds[i], /*durable=*/false);
  }
}

void start(std::span<char*> arguments) {
  if (arguments.size() == 3 && arguments[1] == std::string_view("--write-seeds")) {
    write_seeds(arguments[2]);
    std::exit(0);
  }
  for (const Reader& reader : all_readers()) {
    if (arguments.size() > 1 && arguments[1] == "--reader=" + reader.name) chosen_reader = reader;
  }
  if (!chosen_reader) refuse("usage: fuzz --reader=NAME [FLAG...] [FOLDER|FILE], or fuzz --write-seeds FOLDER");
}

}  // namespace

std::vector<std::string> with_published(std::vector<std::string> seeds, const Path& folder, const std::string& ending) {
  constexpr size_t kMostFiles = 12, kMostBytes = 48 << 10, kCutBytes = 4 << 10;
  const std::optional<std::string> data = environment_variable("SCORIA_TEST_DATA");
  if (!data) return seeds;
  std::vector<Path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(*data / folder)) {
    if (entry.is_regular_file() && entry.path().string().ends_with(ending)) files.push_back(entry);
  }
  ensure(!files.empty(), "the published seeds are missing");
  std::ranges::sort(files);
  for (size_t i = 0; i < files.size(); i += files.size() / kMostFiles + 1) {
    std::string& text = seeds.emplace_back(read_file(files[i]));
    if (text.size() > kMostBytes) text.resize(text.find('\n', kCutBytes) + 1);
  }
  return seeds;
}

}  // namespace scoria::fuzz

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  return scoria::fuzz::mutated({reinterpret_cast<const char*>(data), size}, seed)
      .copy(reinterpret_cast<char*>(data), most);
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) try {
  scoria::fuzz::start({*arguments, static_cast<size_t>(*count)});
  return 0;
} catch (const scoria::Error& error) {
  scoria::note("error: {}", error.what());
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // These go to libzstd, which may reserve a window of 2 GB. tests/cli/limits_test.cpp tries that.
  if (scoria::begins_as_zstd(bytes)) return -1;
  scoria::fuzz::read_as(*scoria::fuzz::chosen_reader, bytes);
  return 0;
} catch (const scoria::Error&) {
  return 0;
} catch (const std::exception& error) {
  // Standard error is closed, but the sanitizer has kept a copy.
  __sanitizer_report_error_summary(fmt::format("the user would see: {}", error.what()).c_str());
  std::abort();
}
