// pack_starter FOLDER FILE: writes a folder's text as compressed JSON Lines.
#include <zstd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "data/documents.h"

namespace scoria {
namespace {

void pack(const Path& folder, const Path& out) {
  std::vector<std::pair<uint64_t, std::string>> documents;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != ".rst") continue;
    read_documents(entry.path(), {}, [&](const Chunk& chunk) {
      for (const std::string& text : chunk) documents.emplace_back(hash64(text), text);
      return true;
    });
  }
  // In the order of their hashes, since training does not shuffle and a manual is sorted by topic.
  std::ranges::sort(documents);
  documents.erase(std::unique(documents.begin(), documents.end()), documents.end());
  std::string lines;
  for (const auto& [hash, text] : documents) lines += nlohmann::json{{"text", text}}.dump() + "\n";
  std::string packed(ZSTD_compressBound(lines.size()), '\0');
  const size_t size = ZSTD_compress(packed.data(), packed.size(), lines.data(), lines.size(), 9);
  if (ZSTD_isError(size) != 0) fail("cannot compress: {}", ZSTD_getErrorName(size));
  write_file(out, packed.substr(0, size));
}

}  // namespace
}  // namespace scoria

// NOLINTNEXTLINE(bugprone-exception-escape): only printing the error itself can still throw.
int main(int argc, char** argv) {
  try {
    if (argc != 3) scoria::refuse("usage: pack_starter FOLDER FILE");
    scoria::pack(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    scoria::note("error: {}", error.what());
    return 1;
  }
}
