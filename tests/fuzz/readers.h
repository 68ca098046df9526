#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::fuzz {

// A reader may take a file or refuse it with an Error. Anything else is a fault.
struct Reader {
  std::string name;
  std::string file;                // The input is saved under this name, in a folder of its own.
  std::vector<std::string> seeds;  // The first must be accepted, or the fuzzer would never get far.
  std::function<void(const Path& file)> read;
};

std::vector<Reader> data_readers();
std::vector<Reader> settings_readers();
std::vector<Reader> record_readers();
std::vector<Reader> model_readers();
std::vector<Reader> internal_readers();

// Adds some files with that ending from a folder of SCORIA_TEST_DATA, if it is set. A long one gives its first lines.
std::vector<std::string> with_published(std::vector<std::string> seeds, const Path& folder, const std::string& ending);

inline void ensure(bool condition, const char* fault) {
  if (!condition) throw std::logic_error(fault);
}

// A file of the project's, or of its stored fixtures.
inline std::string project_file(const Path& name) { return read_file(Path(SCORIA_SOURCE_DIR) / name); }
inline std::string fixture_file(const Path& name) { return project_file("tests/formats/1" / name); }

}  // namespace scoria::fuzz
