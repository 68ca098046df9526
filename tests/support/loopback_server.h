#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace scoria {

// With only the first `sent` bytes of its body.
std::string http_response(const std::string& status, const std::string& body, size_t sent = SIZE_MAX);

// Answers HTTP requests one at a time, on a free port.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::function<std::string(const std::string& request)> answer);
  ~LoopbackServer();

  const std::string& url() const { return url_; }
  std::string requests();

 private:
  void serve(int client);

  std::function<std::string(const std::string&)> answer_;
  std::string url_, requests_;
  int socket_;
  std::mutex mutex_;
  std::thread thread_;
};

}  // namespace scoria
