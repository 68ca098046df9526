// For LD_PRELOAD under CPU ranks. MPI_FAULT plants one of these between the program and MPI:
//
//   corrupts-gather  in every all-gather of floats, the part of each rank's next member arrives shifted by an element
//   doubles-sums     every reduce-scatter of floats gives twice its sum
//   doubles-pairs    only those between two ranks do, as of the experts that four shards hold two ways
//
// Processes that never call MPI do not load it on this library's account.
#define OMPI_SKIP_MPICXX
#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <string_view>

#include "engine/device/cpu/collectives.h"

namespace {

using scoria::DType;
using scoria::cpu::MessageTag;
using Kind = scoria::CollectiveKind;

struct Message {
  char* data;
  int bytes, peer, tag;
  const MPI_Request* request;
  bool is_sent;
};

// Those under way that the fault concerns.
std::list<Message> watched;

// The program loads MPI privately, so it is not behind this library in the order of look-up.
template <class Function>
Function* real(const char* name) {
  static void* const library = ::dlopen("libmpi.so.40", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(::dlsym(library, name));
}
#define REAL(name) real<decltype(name)>(#name)

bool is_kind(int tag, Kind kind) { return MessageTag::kind(tag) == static_cast<int>(kind); }

const std::string_view fault = std::getenv("MPI_FAULT") != nullptr ? std::getenv("MPI_FAULT") : "";

void watch(const Message& message) {
  const bool is_chosen = (fault == "corrupts-gather" && is_kind(message.tag, Kind::all_gather)) ||
                         (fault.starts_with("doubles-") && is_kind(message.tag, Kind::reduce_scatter));
  if (is_chosen && scoria::is_float(MessageTag::dtype(message.tag))) watched.push_back(message);
}

// A member's own term never passes through MPI. Sending begins with the next member's, and ends with that of the one
// before.
const char* own_term(const std::vector<Message>& sent, int own_bytes) {
  const bool is_last = sent[0].peer < std::stoi(std::getenv("OMPI_COMM_WORLD_RANK"));
  return is_last ? sent.back().data + sent.back().bytes : sent[0].data - own_bytes;
}

void double_sum(const std::vector<Message>& sent, const std::vector<Message>& received) {
  const DType dtype = MessageTag::dtype(received[0].tag);
  const char* own = own_term(sent, received[0].bytes);
  for (const Message& term : received) {
    const float share_of_own = &term == &received[0] ? 1 : 0;
    for (int64_t i = 0; i < term.bytes / scoria::size_of(dtype); ++i) {
      if (dtype == DType::f32) {
        float& value = reinterpret_cast<float*>(term.data)[i];
        value = 2 * value + share_of_own * reinterpret_cast<const float*>(own)[i];
      } else {
        uint16_t& bits = reinterpret_cast<uint16_t*>(term.data)[i];
        bits = scoria::to_bf16(2 * scoria::from_bf16(bits) +
                               share_of_own * scoria::from_bf16(reinterpret_cast<const uint16_t*>(own)[i]));
      }
    }
  }
}

// The messages of one collective have all arrived.
void spoil(const MPI_Request* requests, int count) {
  std::vector<Message> sent, received;
  std::erase_if(watched, [&](const Message& message) {
    const bool is_one = message.request >= requests && message.request < requests + count;
    if (is_one) (message.is_sent ? sent : received).push_back(message);
    return is_one;
  });
  if (received.empty() || (fault == "doubles-pairs" && received.size() > 1)) return;
  const Message& first = received[0];
  if (is_kind(first.tag, Kind::reduce_scatter)) return double_sum(sent, received);
  std::rotate(first.data, first.data + scoria::size_of(MessageTag::dtype(first.tag)), first.data + first.bytes);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int MPI_Isend(const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm group, MPI_Request* request) {
  watch({static_cast<char*>(const_cast<void*>(data)), count, peer, tag, request, true});
  return REAL(PMPI_Isend)(data, count, type, peer, tag, group, request);
}

int MPI_Irecv(void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm group, MPI_Request* request) {
  watch({static_cast<char*>(data), count, peer, tag, request, false});
  return REAL(PMPI_Irecv)(data, count, type, peer, tag, group, request);
}

int MPI_Testall(int count, MPI_Request* requests, int* are_done, MPI_Status* statuses) {
  static const auto test = REAL(PMPI_Testall);
  const int status = test(count, requests, are_done, statuses);
  if (*are_done != 0) spoil(requests, count);
  return status;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
