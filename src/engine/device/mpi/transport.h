#pragma once

// All that Scoria asks of MPI, which mpi.so alone is linked with. Only start-up and finish() wait for other ranks.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace scoria::inline device {

// Messages on their way. Its capacity is kept, so that using it again allocates nothing.
using Requests = std::vector<void*>;

class Transport {
 public:
  struct Place {
    int rank = 0, size = 1;
  };
  struct Note {
    int sender = 0;
    std::string text;
  };
  // The least limit that the standard allows, less the one that notes take.
  static constexpr int kTags = 32767;

  virtual ~Transport() = default;
  virtual Place place() const = 0;

  // Between two ranks, messages with one tag are matched in order. They may have any size.
  virtual void send(const void* data, int64_t bytes, int peer, int tag, Requests& requests) = 0;
  virtual void receive(void* data, int64_t bytes, int peer, int tag, Requests& requests) = 0;
  // Every rank's `own`, of which rank r's goes to `all + starts[r]`.
  virtual void gather(const void* own, void* all, std::span<const int> bytes, std::span<const int> starts,
                      Requests& requests) = 0;
  // Moves all messages on. If these are done, it empties the list.
  virtual bool are_done(Requests& requests) = 0;

  // Whether a connection has broken. Messages that needed it never end.
  virtual bool has_lost_a_peer() const = 0;

  // Notes travel apart from the rest, and need not be expected.
  virtual void send_note(int peer, const std::string& text) = 0;
  virtual std::optional<Note> take_note() = 0;

  virtual void finish() = 0;
  // Has the launcher end every rank.
  virtual void abort(int status) = 0;
};

// Waits until all ranks have called it. Failures, here and later, are std::runtime_error.
extern "C" __attribute__((visibility("default"))) Transport* scoria_join_ranks();

}  // namespace scoria::inline device
