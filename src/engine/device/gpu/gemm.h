#pragma once

#include "engine/device/gpu/stream.h"

namespace scoria::gpu {

// Queues C = A B, given where they lie.
using Gemm = std::function<void(const void* a, const void* b, void* c)>;

// A vendor's matmul library. It is loaded only when first used, so one that cannot even load harms only its trial.
class GemmLibrary {
 public:
  GemmLibrary(std::string name, Path file, int algorithms);
  virtual ~GemmLibrary() = default;

  const std::string& name() const { return name_; }
  const Path& file() const { return file_; }
  // A digest of what a verdict on it depends on: the file, and the variables that such libraries read.
  const std::string& identity() const { return identity_; }
  // How many of its suggestions are tried.
  int algorithms() const { return algorithms_; }

  virtual bool takes_float8() const { return false; }
  // Empty if it has no such algorithm for the operation. The result must not outlive this.
  virtual Gemm prepare(const MatmulOp& op, int algorithm) = 0;

 private:
  std::string name_;
  Path file_;
  int algorithms_;
  std::string identity_;
};

using GemmLibraries = std::vector<std::unique_ptr<GemmLibrary>>;

// Those that are installed for the stream's vendor.
GemmLibraries find_gemm_libraries(Stream& stream);
// Whether the libraries' way of describing matrices can describe the operation's.
bool suits_gemm(const MatmulOp& op);

}  // namespace scoria::gpu
