#include "fleet/launcher.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "base/environment.h"
#include "base/text.h"

namespace scoria::inline fleet {
namespace {

constexpr const char* kClaimVariable = "SCORIA_RANK_OF";

int supervisor_line = -1;

std::optional<int> number_in(const char* variable) {
  return whole_number<int>(environment_variable(variable).value_or(""));
}

// Open MPI comes first: in an allocation, mpirun's daemons are Slurm's tasks. Only a step has the step's count, so a
// batch script is no rank.
LaunchedRank read_launch() {
  if (const auto count = number_in("OMPI_COMM_WORLD_SIZE"))
    return {number_in("OMPI_COMM_WORLD_RANK").value_or(0), *count};
  return {number_in("SLURM_PROCID").value_or(0), number_in("SLURM_STEP_NUM_TASKS").value_or(1), true};
}

std::optional<LaunchedRank> claim_rank() {
  const LaunchedRank launch = read_launch();
  const std::string job = fmt::format("{}/{}", environment_variable("PMIX_NAMESPACE").value_or(""),
                                      environment_variable("SLURM_STEP_ID").value_or(""));
  if (launch.count < 2 || environment_variable(kClaimVariable) == job) return std::nullopt;
  ::setenv(kClaimVariable, job.c_str(), 1);
  return launch;
}

}  // namespace

const std::optional<LaunchedRank>& launched_rank() {
  static const std::optional<LaunchedRank> launch = claim_rank();
  return launch;
}

void require_known_launcher() {
  // A script for mpirun or srun may export torchrun's variables too.
  const int joined = read_launch().count;
  for (const auto& [size, rank, launcher] :
       {std::tuple{"WORLD_SIZE", "RANK", "torchrun"}, {"PMI_SIZE", "PMI_RANK", "MPICH or Intel MPI"}}) {
    const int count = number_in(size).value_or(1);
    if (count < 2 || count == joined || !number_in(rank)) continue;
    refuse(
        "{}={} says that {} started this process, whose ranks Scoria cannot join\nStart it with --ngpu {}, Open MPI's "
        "mpirun or srun --mpi=pmix; for a run of its own, unset {}.",
        size, count, launcher, count, size);
  }
}

void connect_to_supervisor() {
  const std::optional<std::string> name = environment_variable(kSupervisorVariable);
  if (!name) return;
  ::unsetenv(kSupervisorVariable);
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = offsetof(sockaddr_un, sun_path) + 1 + name->copy(address.sun_path + 1, 64);
  const int link = ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  int rank = read_launch().rank;
  std::array<int, 2> streams{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof streams)> control{};
  iovec body{&rank, sizeof rank};
  msghdr reply{.msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  if (::connect(link, reinterpret_cast<const sockaddr*>(&address), length) != 0 ||
      ::send(link, &rank, sizeof rank, MSG_NOSIGNAL) < 0 || ::recvmsg(link, &reply, 0) <= 0 ||
      reply.msg_controllen == 0)
    fail("cannot reach the process that started the ranks: {}", system_error_text());
  std::memcpy(streams.data(), CMSG_DATA(CMSG_FIRSTHDR(&reply)), sizeof streams);
  ::dup2(streams[0], STDOUT_FILENO);
  ::dup2(streams[1], STDERR_FILENO);
  for (const int stream : streams) ::close(stream);
  supervisor_line = link;
}

bool tell_supervisor(Verdict verdict) {
  return supervisor_line >= 0 && ::send(supervisor_line, &verdict, sizeof verdict, MSG_NOSIGNAL) > 0;
}

}  // namespace scoria::inline fleet
