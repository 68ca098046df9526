#include "base/outputs.h"

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"

namespace scoria::inline base {
namespace {

bool is_overwriting_allowed = false;

Path receipt_of(const Path& file, std::string_view role) {
  // In pieces, so that a large file is never in memory whole.
  constexpr size_t kPieceBytes = 64 << 20;
  const MappedFile mapped(file);
  Digest all;
  all.add(digest(role));
  for (size_t at = 0; at < mapped.bytes().size(); at += kPieceBytes) {
    all.add(mapped.bytes().substr(at, kPieceBytes));
    mapped.release_pages();
  }
  return scoria_home() / "outputs" / all.finish();
}

bool is_ordinary_file(const Path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error);
}

bool is_foreign(const Path& file, std::string_view role) {
  return is_ordinary_file(file) && !std::filesystem::is_empty(file) && !is_own_output(file, role);
}

}  // namespace

void allow_overwriting() { is_overwriting_allowed = true; }

bool may_overwrite() { return is_overwriting_allowed; }

void remember_output(const Path& file, std::string_view role) try {
  const Path receipt = receipt_of(file, role);
  make_directories(receipt.parent_path());
  open_to_append(receipt);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the output is whole, and a rerun will ask for --overwrite.
}

bool is_own_output(const Path& file, std::string_view role) {
  return is_ordinary_file(file) && is_ordinary_file(receipt_of(file, role));
}

void require_replaceable(const Path& file, std::string_view role, const std::vector<Path>& inputs) {
  if (may_overwrite() || !is_ordinary_file(file)) return;
  for (const Path& input : inputs) {
    if (std::error_code error; std::filesystem::equivalent(file, input, error))
      refuse("{}: this command reads that file, and would replace it; choose another name, or add --overwrite",
             file.string());
  }
  if (is_foreign(file, role))
    refuse("{}: it is there already, and is not as this command left it; choose another name, or add --overwrite",
           file.string());
}

void write_output(const Path& file, std::string_view role, std::string_view contents) {
  require_replaceable(file, role);
  write_file(file, contents, /*durable=*/false);
  remember_output(file, role);
}

void renew_output(const Path& file, std::string_view role, const std::function<void()>& write) {
  if (!may_overwrite() && is_foreign(file, role))
    note("{} is not as this command left it, so it is kept as {}", file.string(), keep_aside(file).string());
  write();
  remember_output(file, role);
}

Path keep_aside(const Path& path) {
  const Path whole = path.has_filename() ? path : path.parent_path();
  for (int number = 1;; ++number) {
    Path aside = fmt::format("{}.earlier-{}", whole.string(), number);
    std::error_code error;
    if (std::filesystem::exists(std::filesystem::symlink_status(aside, error))) continue;
    std::filesystem::rename(whole, aside, error);
    if (error) fail("{}: cannot move it aside: {}", whole.string(), error.message());
    return aside;
  }
}

}  // namespace scoria::inline base
