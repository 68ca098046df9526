#include "engine/device/roll_call.h"

#include <thread>

#include "base/host.h"

namespace scoria::inline device {
namespace {

// A note's first character.
constexpr char kQuestion = '?', kWaitsForOthers = 'o', kWaitsForDevice = 'd', kHasFailed = '!';
// A waiting rank answers within milliseconds, if it gets a processor.
constexpr double kAnswerSeconds = 2;
// Ranks that meet one error do so at about the same time.
constexpr double kSameErrorSeconds = 1;
// A longer note would need its sender's help to arrive.
constexpr size_t kMostMessageBytes = 3000;

void nap() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

}  // namespace

void RollCall::listen(const std::function<bool()>& is_held_by_own_device) {
  while (const std::optional<Transport::Note> note = transport_.take_note()) {
    const std::string& text = note->text;
    if (text[0] == kQuestion) {
      // Its sender has timed out, and may be caught in its driver by the time that this rank asks.
      answers_[note->sender] = text[1] == kWaitsForDevice;
      transport_.send_note(note->sender,
                           {is_held_by_own_device && is_held_by_own_device() ? kWaitsForDevice : kWaitsForOthers});
    } else if (text[0] == kHasFailed) {
      failures_[note->sender] = {static_cast<ExitStatus>(text[1] - '0'), text[2] == '1', text[3] == '1',
                                 text.substr(4)};
    } else {
      answers_[note->sender] = text[0] == kWaitsForDevice;
    }
  }
}

void RollCall::tell_others(const std::string& note) {
  const Transport::Place place = transport_.place();
  for (int rank = 0; rank < place.size; ++rank) {
    if (rank != place.rank) transport_.send_note(rank, note);
  }
}

RollCall::Absent RollCall::call(bool is_held_by_own_device) {
  const Transport::Place place = transport_.place();
  answers_[place.rank] = is_held_by_own_device;
  tell_others({kQuestion, is_held_by_own_device ? kWaitsForDevice : kWaitsForOthers});
  for (const Stopwatch clock; std::ssize(answers_) < place.size && clock.seconds() < kAnswerSeconds; nap())
    listen([=] { return is_held_by_own_device; });
  Absent absent;
  for (int rank = 0; rank < place.size; ++rank) {
    const auto answer = answers_.find(rank);
    if (answer == answers_.end()) {
      absent.silent.push_back(rank);
    } else if (answer->second) {
      absent.held_by_device.push_back(rank);
    }
  }
  return absent;
}

void RollCall::announce(RankFailure own) {
  const Transport::Place place = transport_.place();
  listen();
  own.came_first = failures_.empty();
  own.message.resize(std::min(own.message.size(), kMostMessageBytes));
  tell_others(fmt::format("{}{}{:d}{:d}{}", kHasFailed, static_cast<int>(own.status), own.is_stall, own.came_first,
                          own.message));
  failures_[place.rank] = std::move(own);
  for (const Stopwatch clock; std::ssize(failures_) < place.size && clock.seconds() < kSameErrorSeconds; nap())
    listen();
}

}  // namespace scoria::inline device
