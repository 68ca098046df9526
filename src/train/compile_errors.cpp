#include "train/compile_errors.h"

#include <algorithm>
#include <array>
#include <map>
#include <regex>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace scoria::inline train {
namespace {

constexpr size_t kMostErrors = 10, kMostHints = 3, kLongestLine = 600;

constexpr const char* kOptionsAdvice =
    "name the options in the header's order; sizes among them are plain numbers, which .phases can vary";

struct Habit {
  const char *pattern, *advice;
};
constexpr std::array kHabits{
    Habit{R"(no member named '\w+_' in 'scoria::Tensor')",
          "nothing changes in place: write x = x.f(...), and assign(state, value)"},
    Habit{R"(no member named 'parameters'|undeclared identifier '(torch|nn|F)')",
          "call the functions with no prefix, and name a layer's weight first: linear(s / \"name\", x, outputs)"},
    Habit{R"(Pieces<2>' (decomposes|binds))",
          "give the number in brackets: x.chunk<3>(axis), or x.split({a, b, c}, axis)"},
    Habit{R"(Hyper<)", "a hyperparameter gives its plain value by .get()"},
    Habit{
        R"(from '(const )?(scoria::)?Tensor' to '(int|long|int64_t|double|bool))",
        "a tensor has no value yet, so sizes and options must be plain numbers; to change those in a run, use .phases"},
};

class Headers {
 public:
  explicit Headers(const Path& folder) {
    for (const auto& entry : std::filesystem::directory_iterator(folder))
      lines_[entry.path().filename()] = split(read_file(entry), '\n');
  }

  // From that line to the end of its parameters, without the site. Empty if the file is not one of these.
  std::string signature(const Path& file, size_t line) const {
    static const std::regex kNoise(R"((, *)?Site \w+ = \{\}|^inline | *[{;]( .*)?$)");
    const auto found = lines_.find(file.filename());
    if (found == lines_.end() || file.parent_path().filename() != "scoria") return "";
    std::string text;
    for (; line >= 1 && line <= found->second.size(); ++line) {
      text += (text.empty() ? "" : " ") + std::string(trimmed(found->second[line - 1]));
      if (std::ranges::count(text, '(') == std::ranges::count(text, ')')) break;
    }
    return std::regex_replace(text, kNoise, "");
  }

  // Where that name is declared, in a header of its own.
  std::string home_of(const std::string& name) const {
    const std::regex declaration(R"(^(?:inline |constexpr )?[\w:<>]+ )" + name + R"([( ].*)");
    for (const auto& [file, lines] : lines_) {
      const auto found =
          std::ranges::find_if(lines, [&](const std::string& line) { return std::regex_match(line, declaration); });
      if (found != lines.end())
        return fmt::format("<scoria/{}> has {}", file, signature(Path("scoria") / file, 1 + (found - lines.begin())));
    }
    return "";
  }

 private:
  std::map<std::string, std::vector<std::string>> lines_;
};

struct Diagnostic {
  std::string place;  // "FILE:LINE".
  std::string text;
  std::vector<std::string> hints;

  void add_hint(const std::string& hint) {
    if (!hint.empty() && hints.size() < kMostHints && std::ranges::count(hints, hint) == 0) hints.push_back(hint);
  }
  void add_advice_on(const std::string& message) {
    for (const Habit& habit : kHabits) {
      if (std::regex_search(message, std::regex(habit.pattern))) add_hint(habit.advice);
    }
  }
};

}  // namespace

std::string explain_compile_errors(const std::string& diagnostics, const Path& headers) {
  static const std::regex kLine(R"(((.*):(\d{1,9})):\d+: (?:fatal )?(error|note|warning): (.*))"),
      kUnknown(R"((?:undeclared identifier|unknown type name) '(\w+)')"),
      kCandidate(R"(candidate (?:function|template)?(?: not viable: | ignored: )?(.*))");
  const Headers known(headers);
  std::vector<Diagnostic> errors;
  std::string included_from;
  bool takes_notes = false;
  for (std::string line : split(diagnostics, '\n')) {
    line.resize(std::min(line.size(), kLongestLine));
    std::smatch parts, name;
    if (line.starts_with("In file included") && included_from.empty()) included_from = line.substr(0, line.size() - 1);
    if (!std::regex_match(line, parts, kLine)) continue;
    const std::string message = parts[5], includer = std::exchange(included_from, "");
    if (parts[4] != "note") {
      takes_notes = parts[4] == "error" && std::ranges::count(errors, parts.str(1), &Diagnostic::place) == 0;
      if (!takes_notes) continue;
      Diagnostic& error =
          errors.emplace_back(Diagnostic{parts[1], line.substr(0, line.find(": ", parts.length(1))) + ": " + message});
      error.add_hint(includer);
      if (std::regex_search(message, name, kUnknown)) error.add_hint(known.home_of(name[1]));
      error.add_advice_on(message);
    } else if (takes_notes && std::regex_match(message, name, kCandidate)) {
      const std::string signature = known.signature(parts.str(2), std::stoul(parts[3]));
      if (!signature.empty()) errors.back().add_hint(signature + (name.length(1) > 0 ? ": " + name.str(1) : ""));
      if (message.ends_with("Options'")) errors.back().add_hint(kOptionsAdvice);
    } else if (takes_notes && message.ends_with("' declared here")) {
      errors.back().add_hint(known.signature(parts.str(2), std::stoul(parts[3])));
    } else if (takes_notes && (message.starts_with("previous ") || message.ends_with("requested here"))) {
      errors.back().add_hint(fmt::format("{}: {}", parts.str(1), message));
    }
  }
  if (errors.empty()) return diagnostics;
  std::string text;
  for (const Diagnostic& error : std::span(errors).first(std::min(errors.size(), kMostErrors))) {
    text += (text.empty() ? "" : "\n") + error.text;
    for (const std::string& hint : error.hints) text += "\n  " + hint;
  }
  return errors.size() > kMostErrors ? text + "\nand more" : text;
}

}  // namespace scoria::inline train
