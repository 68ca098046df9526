#include "device/cpu/onednn/onednn.h"

#include "base/environment.h"
#include "base/module.h"

namespace scoria::cpu {

Kernel prepare_onednn_matmul(const MatmulOp& op, ThreadPool& pool) {
  const Path file = module_directory() / "onednn.so";
  // A bundle for a GPU leaves it out.
  if (!std::filesystem::exists(file)) return {};
  decltype(&scoria_prepare_onednn) prepare = nullptr;
  Module(file).bind(prepare, "scoria_prepare_onednn");
  const auto run = [&pool](int tasks, const std::function<void(int)>& body) {
    pool.parallel_for(tasks, [&](int64_t task, int) { body(static_cast<int>(task)); });
  };
  Kernel kernel;
  prepare(op, {pool.threads(), run}, kernel);
  return kernel;
}

bool has_amx() { return __builtin_cpu_supports("amx-bf16"); }

}  // namespace scoria::cpu
