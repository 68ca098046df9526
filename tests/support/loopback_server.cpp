#include "support/loopback_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

namespace scoria {

std::string http_response(const std::string& status, const std::string& body, size_t sent) {
  return fmt::format("HTTP/1.1 {}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}", status, body.size(),
                     body.substr(0, sent));
}

LoopbackServer::LoopbackServer(std::function<std::string(const std::string&)> answer)
    : answer_(std::move(answer)), socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket_, generic, size) != 0 || ::listen(socket_, 16) != 0 || ::getsockname(socket_, generic, &size) != 0)
    fail("cannot listen");
  url_ = fmt::format("http://127.0.0.1:{}/", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int client = ::accept(socket_, nullptr, nullptr); client >= 0; client = ::accept(socket_, nullptr, nullptr))
      serve(client);
  });
}

LoopbackServer::~LoopbackServer() {
  ::shutdown(socket_, SHUT_RDWR);
  thread_.join();
  ::close(socket_);
}

std::string LoopbackServer::requests() {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

void LoopbackServer::serve(int client) {
  std::string request;
  for (char byte = 0; !request.ends_with("\r\n\r\n") && ::read(client, &byte, 1) == 1;) request += byte;
  const std::string reply = answer_(request);
  {
    const std::scoped_lock lock(mutex_);
    requests_ += request;
  }
  ::send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
  ::close(client);
}

}  // namespace scoria
