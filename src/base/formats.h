#pragma once

// What Scoria stores and reads back. docs/formats.md describes each, and tests/formats keeps a copy of each number.

#include <array>

#include "base/files.h"
#include "base/json.h"

namespace scoria::inline base {

struct StoredFormat {
  const char* noun;
  int number;  // The one that is written, and the newest that is read.

  // Refuses a newer one.
  void check(const Path& place, int64_t found) const;
  // By the key "format". Throws Json::exception if there is no such number.
  void check(const Path& place, const Json& record) const;
  // A file with one such object.
  Json read(const Path& file) const;
  // The text of that file.
  std::string stamped(const Json& record) const;
};

constexpr StoredFormat kCorpusFormat{"corpus", 1}, kCheckpointFormat{"checkpoint", 1}, kRunFormat{"run folder", 1},
    kColumnsFormat{"converted table", 2}, kWorkspaceFormat{"workspace", 1}, kJobsRunFormat{"run of jobs", 1},
    kHistoryFormat{"history", 1}, kBenchRunFormat{"benchmark run", 1}, kValidationFormat{"validation", 1};

constexpr std::array kStoredFormats{kCorpusFormat,  kCheckpointFormat, kRunFormat,
                                    kColumnsFormat, kWorkspaceFormat,  kJobsRunFormat,
                                    kHistoryFormat, kBenchRunFormat,   kValidationFormat};

}  // namespace scoria::inline base
