#include "fleet/supervisor.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <vector>

namespace scoria::inline fleet {
namespace {

void send_streams(const Descriptor& socket, int rank) {
  const std::array<int, 2> streams{STDOUT_FILENO, STDERR_FILENO};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof streams)> control{};
  iovec body{&rank, sizeof rank};
  msghdr message{.msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof streams);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), streams.data(), sizeof streams);
  ::sendmsg(socket.get(), &message, MSG_NOSIGNAL);
}

}  // namespace

Supervisor::Supervisor() : listener_(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  sockaddr_un name{.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&name);
  socklen_t length = sizeof name;
  // Bound to no name, it gets an unused abstract one.
  if (::bind(listener_.get(), generic, sizeof name.sun_family) != 0 || ::listen(listener_.get(), SOMAXCONN) != 0 ||
      ::getsockname(listener_.get(), generic, &length) != 0)
    fail("cannot listen for the ranks: {}", system_error_text());
  address_ = name.sun_path + 1;
}

void Supervisor::serve(int most_milliseconds) {
  std::vector<pollfd> sockets{{listener_.get(), POLLIN, 0}};
  for (const Line& line : lines_) sockets.push_back({line.socket.get(), POLLIN, 0});
  ::poll(sockets.data(), sockets.size(), most_milliseconds);
  if (sockets[0].revents != 0) accept_rank();
  for (auto line = lines_.begin(); line != lines_.end();) line = hear(*line) ? std::next(line) : lines_.erase(line);
}

void Supervisor::accept_rank() {
  Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  ucred peer{};
  socklen_t length = sizeof peer;
  // Any user can connect to an abstract socket.
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == ::geteuid() &&
      peer.pid > 0)
    lines_.push_back({std::move(socket), peer.pid});
}

bool Supervisor::hear(Line& line) {
  while (true) {
    int rank = 0;
    Verdict verdict;
    const ssize_t bytes = line.rank ? ::recv(line.socket.get(), &verdict, sizeof verdict, 0)
                                    : ::recv(line.socket.get(), &rank, sizeof rank, 0);
    if (bytes < 0 && errno == EAGAIN) return true;
    if (bytes <= 0) {
      if (!line.has_verdict && !lost_rank_) lost_rank_ = line.rank;
      return false;
    }
    if (line.rank) {
      line.has_verdict = true;
      status_ = std::max(status_, verdict.status);
      is_told_to_end_ |= verdict.ends_job;
    } else {
      line.rank = rank;
      send_streams(line.socket, rank);
    }
  }
}

void Supervisor::pass_on(int signal) {
  for (Line& line : lines_) {
    if (!std::exchange(line.is_signalled, true)) ::kill(line.process, signal);
  }
}

}  // namespace scoria::inline fleet
