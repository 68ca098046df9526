#include "data/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/error.h"

namespace scoria::inline data {
namespace {

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 200> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// PCRE2's \s also takes U+180E, which Unicode no longer counts as a space.
std::string with_unicode_spaces(std::string_view expression) {
  std::string result;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view item = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    i += item.size() - 1;
  }
  return result;
}

}  // namespace

Pattern::Pattern(const std::string& expression) {
  const std::string text = with_unicode_spaces(expression);
  int error = 0;
  size_t offset = 0;
  code_.reset(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code_) refuse("the pattern '{}' is not valid: {}", expression, error_text(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where that is forbidden, matching is only slower.
}

std::string Pattern::quote(std::string_view text) {
  std::string quoted;
  for (const char byte : text)
    quoted += (byte & 0x80) != 0 ? std::string(1, byte) : fmt::format("\\x{{{:x}}}", static_cast<int>(byte));
  return quoted;
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, size_t from) const {
  if (from >= text.size()) return std::nullopt;
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto match = [&](uint32_t options) {
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       options | PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, data.get(), nullptr);
  };
  int status = match(0);
  if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(PCRE2_NO_JIT);
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) refuse("the tokenizer's pattern cannot split this text: {}", error_text(status));
  const size_t* bounds = pcre2_get_ovector_pointer(data.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace scoria::inline data
