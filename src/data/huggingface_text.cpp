#include "data/huggingface_text.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "data/pattern.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

using Normalizer = std::function<std::string(const std::string&)>;
using TextSink = std::function<void(std::string_view)>;
using Cutter = std::function<void(std::string_view, const TextSink&)>;

// The library's \w.
constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

Normalizer replacing(const Pattern& pattern, const std::string& content) {
  return [pattern, content](const std::string& text) {
    std::string result;
    size_t done = 0;
    pattern.for_each_match(text, [&](Pattern::Match match) {
      result.append(text, done, match.begin - done).append(content);
      done = match.end;
    });
    return result.append(text, done);
  };
}

Pattern pattern_of(const SortedJson& step) {
  const SortedJson& pattern = step.at("pattern");
  if (pattern.contains("String")) return Pattern(Pattern::quote(pattern.at("String").get<std::string>()));
  const SortedJson& regex = pattern.at("Regex");
  const std::string text = regex.is_string() ? regex : regex.at("pattern");
  if (!regex.is_string() && regex.value("syntax", "") != "oniguruma") return Pattern(text);
  // In Oniguruma, ^ and $ match at every line, and a + after {1,n} repeats it, where elsewhere it is possessive.
  return Pattern("(?m)" + replacing(Pattern(R"(\{1,\d+\}\+)"), "+")(text));
}

Normalizer unicode_form(int options) {
  return [options](const std::string& text) {
    utf8proc_uint8_t* mapped = nullptr;
    const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &mapped,
                                   static_cast<utf8proc_option_t>(options));
    const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
    if (size < 0) fail("cannot normalize text: {}", utf8proc_errmsg(size));
    return std::string(reinterpret_cast<const char*>(mapped), size);
  };
}

std::string lowercase(const std::string& text) {
  std::string result;
  for (const char32_t letter : code_points(text)) {
    append_utf8(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(letter)));
    if (letter == U'\u0130') append_utf8(result, U'\u0307');  // The one letter whose lower case is two.
  }
  return result;
}

void add_normalizers(const SortedJson& step, std::vector<Normalizer>& steps) {
  static const std::map<std::string, int> kForms{{"NFC", UTF8PROC_COMPOSE},
                                                 {"NFD", UTF8PROC_DECOMPOSE},
                                                 {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
                                                 {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}};
  if (step.is_null()) return;
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const SortedJson& inner : step.at("normalizers")) add_normalizers(inner, steps);
  } else if (kForms.contains(type)) {
    steps.push_back(unicode_form(kForms.at(type) | UTF8PROC_STABLE));
  } else if (type == "Lowercase") {
    steps.emplace_back(lowercase);
  } else if (type == "StripAccents") {
    steps.push_back(replacing(Pattern(R"(\p{M}+)"), ""));
  } else if (type == "Strip") {
    if (step.value("strip_left", true)) steps.push_back(replacing(Pattern(R"(\A\s+)"), ""));
    if (step.value("strip_right", true)) steps.push_back(replacing(Pattern(R"((?<!\s)\s++\z)"), ""));
  } else if (type == "Replace") {
    steps.push_back(replacing(pattern_of(step), step.at("content")));
  } else if (type == "Prepend") {
    steps.emplace_back([start = step.at("prepend").get<std::string>()](const std::string& text) {
      return text.empty() ? text : start + text;
    });
  } else {
    refuse("the normalizer {} is not supported", type);
  }
}

// `behavior` says what becomes of the matches, or with `invert` of the text between them.
Cutter cutting_at(const Pattern& pattern, const std::string& behavior, bool invert = false) {
  const bool removes = behavior == "Removed", joins_runs = behavior == "Contiguous";
  const bool joins_previous = behavior == "MergedWithPrevious", joins_next = behavior == "MergedWithNext";
  if (!removes && !joins_runs && !joins_previous && !joins_next && behavior != "Isolated")
    refuse("the behavior {} is not supported", behavior);
  return [=](std::string_view text, const TextSink& sink) {
    size_t start = 0, done = 0;  // The piece that may still grow.
    bool after_delimiter = false;
    const auto extend = [&](size_t end, bool is_delimiter) {
      if (end == done) return;
      const bool joins = (joins_runs && is_delimiter == after_delimiter) ||
                         (joins_previous && is_delimiter && !after_delimiter) ||
                         (joins_next && !is_delimiter && after_delimiter);
      if (!joins && done > start) sink(text.substr(start, done - start));
      if (!joins) start = removes && is_delimiter ? end : done;
      done = end;
      after_delimiter = is_delimiter;
    };
    pattern.for_each_match(text, [&](Pattern::Match match) {
      extend(match.begin, invert);
      extend(match.end, !invert);
    });
    extend(text.size(), invert);
    if (done > start) sink(text.substr(start));
  };
}

void add_prefix_space(std::string_view text, const TextSink& sink) {
  text.starts_with(' ') ? sink(text) : sink(" " + std::string(text));
}

struct PreTokenizer {
  std::vector<Cutter> steps;
  bool is_byte_level = false;
  bool marks_start = false;  // A space goes before the text, but not after its added tokens.
};

std::string with_leading_metaspace(std::string_view text) {
  return std::string(text.starts_with(' ') || text.starts_with(kMetaspace) ? "" : kMetaspace).append(text);
}

void add_metaspace(const SortedJson& step, PreTokenizer& made) {
  const std::string scheme = step.value("add_prefix_space", true) ? step.value("prepend_scheme", "always") : "never";
  if (step.at("replacement").get<std::string>() != kMetaspace || (scheme == "first" && !made.steps.empty()))
    refuse("Metaspace is supported only with {} for a space, and as the first pre-tokenizer", kMetaspace);
  made.marks_start = scheme == "first";
  made.steps.emplace_back([marks_each = scheme == "always"](std::string_view text, const TextSink& sink) {
    sink(replace_all(marks_each ? with_leading_metaspace(text) : std::string(text), " ", kMetaspace));
  });
  if (step.value("split", true)) made.steps.push_back(cutting_at(Pattern(std::string(kMetaspace)), "MergedWithNext"));
}

void add_cutters(const SortedJson& step, PreTokenizer& made) {
  if (step.is_null()) return;
  std::vector<Cutter>& steps = made.steps;
  const std::string type = step.at("type");
  if (made.is_byte_level) refuse("a pre-tokenizer after ByteLevel ({}) is not supported", type);
  if (type == "Sequence") {
    for (const SortedJson& inner : step.at("pretokenizers")) add_cutters(inner, made);
  } else if (type == "Split") {
    steps.push_back(cutting_at(pattern_of(step), step.value("behavior", "Isolated"), step.value("invert", false)));
  } else if (type == "Digits") {
    steps.push_back(
        cutting_at(Pattern(R"(\p{N})"), step.value("individual_digits", false) ? "Isolated" : "Contiguous"));
  } else if (type == "Punctuation") {
    steps.push_back(cutting_at(Pattern(R"([\p{P}!-/:-@\[-`{-~])"), step.value("behavior", "Isolated")));
  } else if (type == "WhitespaceSplit") {
    steps.push_back(cutting_at(Pattern(R"(\s+)"), "Removed"));
  } else if (type == "Whitespace") {
    steps.push_back(cutting_at(Pattern(fmt::format(R"([{0}]+|[^{0}\s]+)", kWordCharacters)), "Removed", true));
  } else if (type == "PrefixSpace") {
    steps.emplace_back(add_prefix_space);
  } else if (type == "Metaspace") {
    add_metaspace(step, made);
  } else if (type == "ByteLevel") {
    made.is_byte_level = true;
    if (step.value("add_prefix_space", true)) steps.emplace_back(add_prefix_space);
    if (step.value("use_regex", true)) {
      steps.push_back(cutting_at(
          Pattern(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"), "Isolated"));
    }
  } else {
    refuse("the pre-tokenizer {} is not supported", type);
  }
}

// Format 2 has the ByteLevel pre-tokenizer in three parts: a piece normalizer, a Split and a flag on the model.
PreTokenizer pre_tokenizer_of(const SortedJson& file) {
  PreTokenizer made;
  for (const char* stage : {"piece_normalizer", "pre_tokenizer"}) add_cutters(file.value(stage, SortedJson()), made);
  made.is_byte_level |= file.at("model").value("byte_level", false);
  return made;
}

// The leftmost added token is found first, and of those that start together the longest.
class AddedTokenFinder {
 public:
  void add(const std::string& spelling, const AddedToken& token) {
    if (spelling.empty()) return;
    tokens_.emplace(spelling, token);
    lengths_.at(static_cast<unsigned char>(spelling[0])).insert(spelling.size());
  }

  void cut(std::string_view text, const PieceSink& sink) const {
    size_t done = 0;
    for (size_t at = 0; at < text.size() && !tokens_.empty();) {
      const auto found = token_at(text.substr(at));
      if (found == tokens_.end()) {
        ++at;
        continue;
      }
      const AddedToken& token = found->second;
      size_t begin = at, end = at += found->first.size();
      if (token.single_word && (is(word_, before(text, begin)) || is(word_, after(text, end)))) continue;
      while (token.strips_left && begin > done && is(space_, before(text, begin))) begin -= before(text, begin).size();
      while (token.strips_right && is(space_, after(text, end))) end += after(text, end).size();
      if (begin > done) sink(text.substr(done, begin - done), kNoToken);
      sink({}, token.id);
      done = end;
    }
    if (done < text.size()) sink(text.substr(done), kNoToken);
  }

 private:
  TextMap<AddedToken>::const_iterator token_at(std::string_view text) const {
    for (const size_t length : lengths_.at(static_cast<unsigned char>(text[0]))) {
      if (const auto found = tokens_.find(text.substr(0, length)); found != tokens_.end()) return found;
    }
    return tokens_.end();
  }

  // One character, or nothing at the text's edge.
  static std::string_view after(std::string_view text, size_t at) {
    return text.substr(at, at < text.size() ? character_length(text.substr(at)) : 0);
  }
  static std::string_view before(std::string_view text, size_t at) {
    size_t start = at > 0 ? at - 1 : 0;
    while (start > 0 && (text[start] & 0xc0) == 0x80) --start;
    return text.substr(start, at - start);
  }
  static bool is(const Pattern& kind, std::string_view character) { return kind.find(character, 0).has_value(); }

  TextMap<AddedToken> tokens_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // By first byte.
  Pattern word_{fmt::format("[{}]", kWordCharacters)}, space_{R"(\s)"};
};

class Splitter {
 public:
  Splitter(const SortedJson& file, const std::vector<AddedToken>& added) : pre_tokenizer_(pre_tokenizer_of(file)) {
    add_normalizers(file.value("normalizer", SortedJson()), normalizers_);
    for (const AddedToken& token : added)
      token.is_normalized ? normalized_.add(normalize(token.content), token) : raw_.add(token.content, token);
  }

  void operator()(std::string_view text, const PieceSink& sink) const {
    bool is_at_start = true;
    const auto take = [&](std::string_view piece, int32_t token) {
      const bool is_marked = std::exchange(is_at_start, false) && pre_tokenizer_.marks_start;
      if (token != kNoToken) return sink(piece, token);
      is_marked ? cut(with_leading_metaspace(piece), 0, sink) : cut(piece, 0, sink);
    };
    raw_.cut(text, [&](std::string_view part, int32_t token) {
      token != kNoToken ? take(part, token) : normalized_.cut(normalize(std::string(part)), take);
    });
  }

 private:
  std::string normalize(std::string text) const {
    for (const Normalizer& step : normalizers_) text = step(text);
    return text;
  }

  void cut(std::string_view text, size_t step, const PieceSink& sink) const {
    if (step == pre_tokenizer_.steps.size()) return sink(text, kNoToken);
    pre_tokenizer_.steps[step](text, [&](std::string_view piece) { cut(piece, step + 1, sink); });
  }

  std::vector<Normalizer> normalizers_;
  PreTokenizer pre_tokenizer_;
  AddedTokenFinder raw_, normalized_;
};

}  // namespace

bool has_byte_level_alphabet(const SortedJson& file) { return pre_tokenizer_of(file).is_byte_level; }

std::function<void(std::string_view, const PieceSink&)> make_splitter(const SortedJson& file,
                                                                      const std::vector<AddedToken>& added) {
  return Splitter(file, added);
}

}  // namespace scoria::inline data
