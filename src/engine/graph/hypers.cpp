#include <charconv>
#include <cmath>

#include "engine/graph/build.h"

namespace scoria {
namespace {

std::string chosen_text(const char* name, const char* type, const std::string& value, Range range, Site site) {
  return Recorder::current().declare_hyper({name, type, value, range.low, range.high}, site);
}

template <class T>
T chosen_number(const char* name, const char* type, const char* wanted, T value, Range range, Site site) {
  const std::string text = chosen_text(name, type, fmt::format("{}", value), range, site);
  T chosen{};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, chosen);
  if (parsed.ec == std::errc() && parsed.ptr == end && !std::isnan(chosen)) return chosen;
  Recorder::current().note_bad_hyper(fmt::format("--set {}={}: the value must be {}", name, text, wanted));
  return value;
}

}  // namespace

int declare_hyper(const char* name, int value, Range range, Site site) {
  return chosen_number(name, "int", "a whole number", value, range, site);
}

double declare_hyper(const char* name, double value, Range range, Site site) {
  return chosen_number(name, "float", "a number", value, range, site);
}

bool declare_hyper(const char* name, bool value, Range range, Site site) {
  const std::string text = chosen_text(name, "bool", value ? "true" : "false", range, site);
  if (text == "true" || text == "True" || text == "1") return true;
  if (text != "false" && text != "False" && text != "0") {
    Recorder::current().note_bad_hyper(fmt::format("--set {}={}: the value must be true or false", name, text));
  }
  return false;
}

const char* declare_hyper(const char* name, const char* value, Range range, Site site) {
  return Recorder::current()
      .interned(Recorder::current().intern(chosen_text(name, "text", value, range, site)))
      .c_str();
}

}  // namespace scoria
