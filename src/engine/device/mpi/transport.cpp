#include "engine/device/mpi/transport.h"

#define OMPI_SKIP_MPICXX
#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <list>
#include <stdexcept>

namespace scoria::inline device {
namespace {

// MPI counts in int.
constexpr int64_t kMostBytes = int64_t{1} << 30;
constexpr int kNoteTag = Transport::kTags;

bool is_connection_broken = false;

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw std::runtime_error(std::string("an exchange between ranks failed: ") + text.data());
}

// Open MPI's handles are pointers.
MPI_Request* handles(Requests& requests) { return reinterpret_cast<MPI_Request*>(requests.data()); }

MPI_Request* new_handle(Requests& requests) {
  requests.push_back(MPI_REQUEST_NULL);
  return handles(requests) + requests.size() - 1;
}

class Mpi final : public Transport {
 public:
  Mpi() {
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &place_.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place_.size);
  }

  Place place() const override { return place_; }

  void send(const void* data, int64_t bytes, int peer, int tag, Requests& requests) override {
    for (int64_t at = 0; at < bytes; at += kMostBytes) {
      check(MPI_Isend(static_cast<const char*>(data) + at, static_cast<int>(std::min(bytes - at, kMostBytes)), MPI_BYTE,
                      peer, tag, MPI_COMM_WORLD, new_handle(requests)));
    }
  }

  void receive(void* data, int64_t bytes, int peer, int tag, Requests& requests) override {
    for (int64_t at = 0; at < bytes; at += kMostBytes) {
      check(MPI_Irecv(static_cast<char*>(data) + at, static_cast<int>(std::min(bytes - at, kMostBytes)), MPI_BYTE, peer,
                      tag, MPI_COMM_WORLD, new_handle(requests)));
    }
  }

  void gather(const void* own, void* all, std::span<const int> bytes, std::span<const int> starts,
              Requests& requests) override {
    check(MPI_Iallgatherv(own, bytes[place_.rank], MPI_BYTE, all, bytes.data(), starts.data(), MPI_BYTE, MPI_COMM_WORLD,
                          new_handle(requests)));
  }

  bool are_done(Requests& requests) override {
    int are_all_done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), handles(requests), &are_all_done, MPI_STATUSES_IGNORE));
    if (are_all_done != 0) requests.clear();
    return are_all_done != 0;
  }

  bool has_lost_a_peer() const override { return is_connection_broken; }

  void send_note(int peer, const std::string& text) override {
    const std::string& kept = notes_.emplace_back(text);
    MPI_Request request = MPI_REQUEST_NULL;
    // The peer may be dead, which the caller is about to find out.
    if (MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_BYTE, peer, kNoteTag, MPI_COMM_WORLD, &request) ==
        MPI_SUCCESS)
      MPI_Request_free(&request);
  }

  std::optional<Note> take_note() override {
    int has_come = 0, bytes = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, kNoteTag, MPI_COMM_WORLD, &has_come, &status);
    if (has_come == 0) return std::nullopt;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    Note note{status.MPI_SOURCE, std::string(bytes, '\0')};
    MPI_Recv(note.text.data(), bytes, MPI_BYTE, note.sender, kNoteTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return note;
  }

  void finish() override { MPI_Finalize(); }
  void abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

 private:
  Place place_;
  std::list<std::string> notes_;  // Nobody asks when they have been sent.
};

}  // namespace

Transport* scoria_join_ranks() { return new Mpi(); }

// When a TCP connection breaks, Open MPI 5 calls this with no communicator, whatever the handler of errors is. Its own
// would end the job, under Slurm without a word. This one lets the ranks find out which of them is gone.
extern "C" __attribute__((visibility("default"))) void ompi_mpi_errors_are_fatal_comm_handler(MPI_Comm* communicator,
                                                                                              int* error,
                                                                                              const char* call) {
  if (communicator == nullptr && error == nullptr) {
    is_connection_broken = true;
    return;
  }
  reinterpret_cast<MPI_Comm_errhandler_function*>(::dlsym(RTLD_NEXT, __func__))(communicator, error, call, nullptr);
}

}  // namespace scoria::inline device
