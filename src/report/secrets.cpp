#include "report/secrets.h"

#include <fcntl.h>
#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <cctype>

#include "base/json.h"
#include "base/text.h"
#include "data/base64.h"

namespace scoria::inline reporting {
namespace {

// Shorter values, such as 1 or false, are in every log by chance.
constexpr size_t kShortestSecret = 6, kShortestPassword = 3, kLongestSecret = 16 << 10;

bool has_word(const std::string& name, std::initializer_list<const char*> words,
              std::initializer_list<const char*> endings) {
  return std::ranges::any_of(split(replace_all(lower_case(name), "-", "_"), '_'), [&](const std::string& word) {
    return std::ranges::count(words, word) > 0 ||
           std::ranges::any_of(endings, [&](const char* ending) { return word.ends_with(ending); });
  });
}

// People choose these, so they may be short.
bool names_password(const std::string& name) { return has_word(name, {}, {"password", "passwd", "passphrase"}); }

bool names_credential(const std::string& name) {
  return names_password(name) || has_word(name, {"key", "pass", "pat"}, {"token", "secret", "apikey", "credentials"});
}

bool is_word_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

// As a log would hold it in JSON, in a URL, or at any offset of a text in base64, such as an Authorization header.
std::vector<std::string> encodings_of(const std::string& value) {
  const std::string quoted = Json(value).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  std::string in_url;
  for (const char letter : value) {
    const bool is_plain = is_word_letter(letter) || std::string_view("-._~").find(letter) != std::string_view::npos;
    in_url += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  std::vector<std::string> encodings{quoted.substr(1, quoted.size() - 2), in_url};
  for (size_t offset = 0; offset < 3; ++offset) {
    // Only the letters whose six bits are all the value's own.
    const size_t first = (offset * 8 + 5) / 6, end = (offset + value.size()) * 8 / 6;
    encodings.push_back(to_base64(std::string(offset, ' ') + value).substr(first, end - first));
  }
  std::erase(encodings, value);
  return encodings;
}

// As in scheme://user:password@host.
std::vector<std::string_view> url_passwords(std::string_view text) {
  std::vector<std::string_view> passwords;
  for (size_t at = 0; (at = text.find("://", at)) != std::string_view::npos;) {
    at += 3;
    const std::string_view authority = text.substr(at, text.find_first_of("/ \t\r\n\"'", at) - at);
    const size_t colon = authority.find(':'), end = authority.rfind('@');
    if (end != std::string_view::npos && colon < end) passwords.push_back(authority.substr(colon + 1, end - colon - 1));
  }
  return passwords;
}

}  // namespace

void Secrets::add(const std::string& value) {
  // By lines, since a key of several is logged line by line.
  for (const std::string& line : split(value, '\n')) {
    if (trimmed(line).size() >= kShortestSecret) values_.emplace_back(trimmed(line));
  }
}

void Secrets::add_if_credential(const std::string& name, const std::string& value) {
  if (names_credential(name) && value.size() >= kShortestSecret) {
    add(value);
    std::ranges::move(encodings_of(value), std::back_inserter(values_));
  } else if (names_password(name) && value.size() >= kShortestPassword && value != "true" && value != "false") {
    short_passwords_.push_back(value);
  }
  for (const std::string_view password : url_passwords(value)) add(std::string(password));
}

Secrets Secrets::credentials(const Variables& given) {
  static const Secrets kInherited = [] {
    Secrets secrets;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string text = *entry;
      secrets.add_if_credential(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
    }
    return secrets;
  }();
  Secrets secrets = kInherited;
  for (const auto& [name, value] : given) secrets.add_if_credential(name, value);
  return secrets;
}

Secrets Secrets::all_of(const Variables& given) {
  Secrets secrets = credentials(given);
  for (const auto& [name, value] : given) secrets.add(value);
  return secrets;
}

Secrets& Secrets::with_flags(const std::vector<std::string>& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (const size_t equals = word.find('='); equals != std::string::npos) {
      add_if_credential(word.substr(0, equals), word.substr(equals + 1));
    } else if (word.starts_with('-') && i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
      add_if_credential(word, arguments[i + 1]);
    }
  }
  return *this;
}

std::string Secrets::masked(std::string text) const {
  // All are found first, since one may hold another.
  std::vector<std::string_view> found = url_passwords(text);
  for (const std::string& value : values_) {
    for (size_t at = 0; (at = text.find(value, at)) != std::string::npos; at += value.size())
      found.push_back(std::string_view(text).substr(at, value.size()));
  }
  for (const std::string& word : short_passwords_) {
    for (size_t at = 0; (at = text.find(word, at)) != std::string::npos; at += word.size()) {
      if ((at == 0 || !is_word_letter(text[at - 1])) && !is_word_letter(text[at + word.size()]))
        found.push_back(std::string_view(text).substr(at, word.size()));
    }
  }
  for (const std::string_view secret : found)
    std::fill_n(text.begin() + (secret.data() - text.data()), secret.size(), '*');
  return text;
}

void Secrets::mask_file(const Path& file) const {
  constexpr size_t kStride = 256 << 10;
  const Descriptor opened(::open(file.c_str(), O_RDWR | O_CLOEXEC));
  std::string piece;
  for (off_t start = 0;; start += kStride) {
    piece.resize(
        std::min<off_t>(std::max<off_t>(::lseek(opened.get(), 0, SEEK_END) - start, 0), kStride + kLongestSecret));
    piece.resize(std::max<ssize_t>(::pread(opened.get(), piece.data(), piece.size(), start), 0));
    if (piece.empty()) return;
    const std::string clean = masked(piece);
    if (clean != piece && ::pwrite(opened.get(), clean.data(), clean.size(), start) < 0) return;
  }
}

}  // namespace scoria::inline reporting
