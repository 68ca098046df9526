#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace scoria::inline data {

// A regular expression over UTF-8, read as tokenizers' own engines read it. Safe from any thread.
class Pattern {
 public:
  struct Match {
    size_t begin, end;
  };

  explicit Pattern(const std::string& expression);
  // An expression that matches just `text`.
  static std::string quote(std::string_view text);

  // The first match at or after `from` that is not empty. `text` must be valid UTF-8.
  std::optional<Match> find(std::string_view text, size_t from) const;

  template <class Visit>
  void for_each_match(std::string_view text, Visit visit) const {
    for (auto match = find(text, 0); match; match = find(text, match->end)) visit(*match);
  }

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace scoria::inline data
