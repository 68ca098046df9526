// Preloaded into the mpirun of one machine's ranks. Open MPI 5 listens there on every interface for daemons that such a
// job never has, asks callers for no credentials, and has no setting against it. This makes "any address" the loopback.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" __attribute__((visibility("default"))) int bind(int socket, const sockaddr* address,
                                                           socklen_t size) noexcept {
  sockaddr_in four{};
  sockaddr_in6 six{};
  const void* chosen = address;
  if (address != nullptr && size >= sizeof four && address->sa_family == AF_INET) {
    chosen = std::memcpy(&four, address, size = sizeof four);
    if (four.sin_addr.s_addr == htonl(INADDR_ANY)) four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  } else if (address != nullptr && size >= sizeof six && address->sa_family == AF_INET6) {
    chosen = std::memcpy(&six, address, size = sizeof six);
    if (IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr)) six.sin6_addr = in6addr_loopback;
  }
  return static_cast<int>(::syscall(SYS_bind, socket, chosen, size));
}
