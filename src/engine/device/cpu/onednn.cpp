#include "engine/device/cpu/onednn/onednn.h"

#include "base/environment.h"
#include "base/module.h"

namespace scoria::cpu {
namespace {

Path module_file() { return module_directory() / "onednn.so"; }

// Null in a bundle, which leaves the module out.
template <class Entry>
Entry* find_entry(const char* name) {
  Entry* entry = nullptr;
  if (has_onednn()) Module(module_file()).bind(entry, name);
  return entry;
}

Workers workers_of(ThreadPool& pool) {
  return {pool.threads(), [&pool](int tasks, const std::function<void(int)>& body) {
            pool.parallel_for(tasks, [&](int64_t task, int) { body(static_cast<int>(task)); });
          }};
}

}  // namespace

Kernel prepare_onednn_matmul(const MatmulOp& op, ThreadPool& pool) {
  const auto prepare = find_entry<decltype(scoria_prepare_onednn_matmul)>("scoria_prepare_onednn_matmul");
  Kernel kernel;
  if (prepare != nullptr) prepare(op, workers_of(pool), kernel);
  return kernel;
}

Kernel prepare_onednn_convolution(const ConvolutionOp& op, Workshop& workshop) {
  const auto prepare = find_entry<decltype(scoria_prepare_onednn_convolution)>("scoria_prepare_onednn_convolution");
  Kernel kernel;
  int64_t shared_words = 0;
  if (prepare != nullptr) prepare(op, workers_of(workshop.pool), workshop, shared_words, kernel);
  workshop.reserve_shared(shared_words);
  return kernel;
}

bool has_onednn() { return std::filesystem::exists(module_file()); }

bool has_amx() { return __builtin_cpu_supports("amx-bf16"); }

}  // namespace scoria::cpu
