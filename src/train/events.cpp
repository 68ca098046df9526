#include "train/events.h"

#include <unistd.h>
#include <fstream>

#include "base/console.h"
#include "base/formats.h"
#include "base/outputs.h"
#include "train/agreement.h"

namespace scoria::inline train {
namespace {

// More than any event.
constexpr uint64_t kTailBytes = 1 << 20;

std::string first_line(const Path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

void add_numbers(const Json& object, const std::string& prefix, Scalars& scalars) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_object()) add_numbers(value, prefix + name + "/", scalars);
    if (value.is_number() && prefix + name != "step") scalars.emplace_back(prefix + name, value);
  }
}

}  // namespace

Plotted numbers_of(const Json& event) {
  const std::string kind = event.at("event");
  if (kind == "start" || kind == "checkpoint" || kind == "end" || !event.contains("step")) return {};
  Plotted plotted{event["step"]};
  add_numbers(event, kind == "step" ? "" : kind + "/", plotted.scalars);
  return plotted;
}

bool holds_events(const Path& file) {
  std::error_code error;
  return std::filesystem::is_regular_file(file, error) && first_line(file).starts_with(R"({"event":"start")");
}

void EventStream::open(const Sinks& sinks) {
  path_ = sinks.events;
  if (holds_events(path_)) {
    const Json first = try_parse_json(first_line(path_));
    if (first.contains("format") && first["format"].is_number_unsigned()) kRunFormat.check(path_.parent_path(), first);
  }
  if (!is_first_rank()) return;
  if (const std::string failure = path_.empty() ? "" : failure_of([&] { open_file(); }); !failure.empty())
    warn("{}\nThe run goes on without that file.", failure);
  if (!sinks.tensorboard.empty()) tensorboard_.emplace(sinks.tensorboard);
}

void EventStream::open_file() {
  make_directories(std::filesystem::absolute(path_).parent_path());
  if (holds_events(path_)) {
    // What a killed process left half written.
    const std::string tail = read_tail(path_, kTailBytes);
    const size_t unfinished = tail.size() - (tail.rfind('\n') + 1);
    if (unfinished > 0) std::filesystem::resize_file(path_, std::filesystem::file_size(path_) - unfinished);
  } else if (std::filesystem::is_regular_file(path_)) {
    require_replaceable(path_, "events");
    std::filesystem::resize_file(path_, 0);
  }
  file_ = open_to_append(path_);
}

void EventStream::emit(const char* kind, const Json& fields) {
  Json event{{"event", kind}};
  event.update(fields);
  if (file_.get() >= 0) {
    try_to_write([&] {
      const std::string text = to_text(event) + "\n";
      const off_t end = ::lseek(file_.get(), 0, SEEK_END);
      errno = ENOSPC;  // A short write sets none.
      if (::write(file_.get(), text.data(), text.size()) == std::ssize(text)) return;
      const std::string cause = system_error_text();
      std::ignore = ::ftruncate(file_.get(), end);
      fail_to_store("{}: cannot write: {}", path_.string(), cause);
    });
  }
  const Plotted plotted = view_(event);
  if (tensorboard_ && !plotted.scalars.empty()) try_to_write([&] { tensorboard_->add(plotted.step, plotted.scalars); });
}

bool EventStream::try_to_write(const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const Error& error) {
    if (!write_error_ && is_first_rank()) warn("{}", error.what());
    if (!write_error_) write_error_ = error;
    return false;
  }
}

}  // namespace scoria::inline train
