// The libraries are column-major, so they are given the transposed product: B first, then A.
#include "engine/device/gpu/gemm.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/module.h"
#include "engine/device/gpu/gemm_api.h"
#include "engine/device/gpu/libraries.h"

namespace scoria::gpu {
namespace {

constexpr uint64_t kWorkspaceBytes = 64 << 20;
constexpr int kLtAlgorithms = 3;
constexpr uint32_t kAlignmentBytes = 16;

// A matrix as a library sees it stored.
struct Stored {
  int64_t rows, columns, leading, batch_stride;
  bool is_transposed;
};

std::optional<Stored> stored(int64_t rows, int64_t columns, const MatrixLayout& x) {
  if (x.column == 1 && x.row >= columns) return Stored{columns, rows, x.row, x.batch, false};
  if (x.row == 1 && x.column >= rows) return Stored{rows, columns, x.column, x.batch, true};
  return std::nullopt;
}

// What both kinds of library need.
class Binding : public GemmLibrary, protected GemmApi {
 public:
  Binding(const std::string& name, const Path& file, int algorithms, Stream& stream)
      : GemmLibrary(name, file, algorithms), stream_(stream) {}

  Gemm prepare(const MatmulOp& op, int algorithm) final {
    stream_.handle();
    if (!handle_) {
      workspace_ = stream_.allocate(kWorkspaceBytes);
      handle_ = open(Module(file()));
    }
    return describe(op, stored(op.k, op.n, op.b).value(), stored(op.m, op.k, op.a).value(), algorithm);
  }

 protected:
  virtual Owned open(const Module& module) = 0;
  virtual Gemm describe(const MatmulOp& op, const Stored& first, const Stored& second, int algorithm) = 0;

  void check(int status) const {
    if (status != 0) fail("{} gave status {}", name(), status);
  }
  template <class... Arguments>
  Owned make(int (*create)(Handle*, Arguments...), int (*release)(Handle),
             std::type_identity_t<Arguments>... arguments) const {
    Handle made = nullptr;
    check(create(&made, arguments...));
    return {made, release};
  }

  Stream& stream_;
  Owned workspace_, handle_;
};

class LtLibrary final : public Binding {
 public:
  LtLibrary(const std::string& name, const Path& file, Stream& stream, const LtDialect& dialect)
      : Binding(name, file, kLtAlgorithms, stream), dialect_(dialect) {}

  bool takes_float8() const override { return true; }

 private:
  bool halves_float8() const { return stream_.info().architecture == "gfx942"; }

  int type_of(DType dtype) const {
    if (dtype == DType::e4m3) return halves_float8() ? kLtE4m3Fnuz : kLtE4m3;
    if (dtype == DType::e5m2) return halves_float8() ? kLtE5m2Fnuz : kLtE5m2;
    return dtype == DType::bf16 ? kLtBf16 : dtype == DType::f16 ? kLtF16 : kLtF32;
  }

  Owned open(const Module& module) override {
#define SCORIA_BIND_LT(name, ...) module.bind(name, dialect_.prefix + std::string(#name));
    SCORIA_LT_CALLS(SCORIA_BIND_LT)
    return make(Create, Destroy);
  }

  template <class T>
  void set(int (*setter)(Handle, int, const void*, size_t), const Owned& object, int attribute, T value) const {
    check(setter(object.get(), attribute, &value, sizeof(value)));
  }

  Owned layout(const Stored& x, DType dtype, int64_t batch) const {
    Owned result = make(MatrixLayoutCreate, MatrixLayoutDestroy, type_of(dtype), x.rows, x.columns, x.leading);
    if (batch > 1) set(MatrixLayoutSetAttribute, result, dialect_.batch_count, static_cast<int32_t>(batch));
    if (batch > 1) set(MatrixLayoutSetAttribute, result, dialect_.batch_stride, x.batch_stride);
    return result;
  }

  Owned preferences() const {
    Owned result = make(MatmulPreferenceCreate, MatmulPreferenceDestroy);
    set(MatmulPreferenceSetAttribute, result, kLtWorkspaceLimit, kWorkspaceBytes);
    if (stream_.info().vendor == Vendor::amd) return result;
    set(MatmulPreferenceSetAttribute, result, kLtReductions, uint32_t{kLtReduceInF32});
    for (const int operand : {kLtAlignmentA, kLtAlignmentB})
      set(MatmulPreferenceSetAttribute, result, operand, kAlignmentBytes);
    return result;
  }

  Gemm describe(const MatmulOp& op, const Stored& first, const Stored& second, int algorithm) override {
    const Owned product =
        make(MatmulDescCreate, MatmulDescDestroy, op.is_tf32 ? dialect_.compute_tf32 : dialect_.compute_f32, kLtF32);
    set(MatmulDescSetAttribute, product, dialect_.transpose_a,
        first.is_transposed ? dialect_.transposed : dialect_.as_is);
    set(MatmulDescSetAttribute, product, dialect_.transpose_b,
        second.is_transposed ? dialect_.transposed : dialect_.as_is);
    const Owned of_b = layout(first, is_float8(op.operands) ? op.right_float8 : op.operands, op.batch),
                of_a = layout(second, op.operands, op.batch);
    const Owned of_c = layout({op.n, op.m, op.n, op.m * op.n, false}, op.output, op.batch);
    // Twice the room, should a release's results have grown.
    std::vector<char> results(2 * kLtAlgorithms * dialect_.result_bytes);
    int found = 0, status = 0;
    const int outcome = MatmulAlgoGetHeuristic(handle_.get(), product.get(), of_b.get(), of_a.get(), of_c.get(),
                                               of_c.get(), preferences().get(), kLtAlgorithms, results.data(), &found);
    const size_t chosen = algorithm * dialect_.result_bytes;
    std::memcpy(&status, &results[chosen + dialect_.status_offset], sizeof(status));
    if (outcome != 0 || algorithm >= found || status != 0) return {};
    const float alpha = is_float8(op.operands) && halves_float8() ? 4 : 1, beta = op.accumulate ? 1 : 0;
    return [=, this](const void* a, const void* b, void* c) {
      check(Matmul(handle_.get(), product.get(), &alpha, b, of_b.get(), a, of_a.get(), &beta, c, of_c.get(), c,
                   of_c.get(), &results[chosen], workspace_.get(), kWorkspaceBytes, stream_.handle()));
    };
  }

  LtDialect dialect_;
};

class Rocblas final : public Binding {
 public:
  Rocblas(const Path& file, Stream& stream) : Binding("rocBLAS", file, 1, stream) {}

 private:
  Owned open(const Module& module) override {
#define SCORIA_BIND_ROCBLAS(name, ...) module.bind(name, #name);
    SCORIA_ROCBLAS_CALLS(SCORIA_BIND_ROCBLAS)
    Owned handle = make(rocblas_create_handle, rocblas_destroy_handle);
    check(rocblas_set_stream(handle.get(), stream_.handle()));
    check(rocblas_set_atomics_mode(handle.get(), kRocblasNoAtomics));
    check(rocblas_set_workspace(handle.get(), workspace_.get(), kWorkspaceBytes));
    return handle;
  }

  Gemm describe(const MatmulOp& op, const Stored& first, const Stored& second, int /*algorithm*/) override {
    const auto type = [](DType dtype) {
      return dtype == DType::bf16 ? kRocblasBf16 : dtype == DType::f16 ? kRocblasF16 : kRocblasF32;
    };
    const auto order = [](const Stored& x) { return x.is_transposed ? kRocblasTransposed : kRocblasAsIs; };
    return [=, this](const void* a, const void* b, void* c) {
      const float alpha = 1, beta = op.accumulate ? 1 : 0;
      stream_.handle();
      check(rocblas_gemm_strided_batched_ex(
          handle_.get(), order(first), order(second), op.n, op.m, op.k, &alpha, b, type(op.operands), first.leading,
          first.batch_stride, a, type(op.operands), second.leading, second.batch_stride, &beta, c, type(op.output),
          op.n, op.m * op.n, c, type(op.output), op.n, op.m * op.n, op.batch, kRocblasF32, 0, 0, 0));
    };
  }
};

}  // namespace

GemmLibrary::GemmLibrary(std::string name, Path file, int algorithms)
    : name_(std::move(name)), file_(std::move(file)), algorithms_(algorithms) {
  std::set<std::string_view> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    for (const char* prefix : {"CUBLAS", "NVIDIA_TF32_", "HIPBLASLT_", "ROCBLAS_", "TENSILE_"}) {
      if (std::string_view(*entry).starts_with(prefix)) settings.insert(*entry);
    }
  }
  std::error_code error;
  identity_ = digest(fmt::format("{} {} {} {}", name_, std::filesystem::canonical(file_, error).string(),
                                 std::filesystem::file_size(file_, error), fmt::join(settings, " ")));
}

GemmLibraries find_gemm_libraries(Stream& stream) {
  const std::vector<Path> folders = library_folders_for(stream.driver().library());
  GemmLibraries found;
  if (stream.info().vendor == Vendor::nvidia) {
    if (const auto file = find_library("libcublasLt", 11, folders))
      found.push_back(std::make_unique<LtLibrary>("cuBLASLt", *file, stream, kCublasLt));
    return found;
  }
  if (const auto file = find_library("libhipblaslt", 0, folders))
    found.push_back(std::make_unique<LtLibrary>("hipBLASLt", *file, stream, kHipblasLt));
  if (const auto file = find_library("librocblas", 4, folders))
    found.push_back(std::make_unique<Rocblas>(*file, stream));
  return found;
}

bool suits_gemm(const MatmulOp& op) {
  const auto a = stored(op.m, op.k, op.a), b = stored(op.k, op.n, op.b);
  const auto is_aligned = [&](const MatrixLayout& x) {
    return x.alignment * size_of(op.operands) % kAlignmentBytes == 0;
  };
  if (!a || !b || !is_aligned(op.a) || !is_aligned(op.b)) return false;
  // cuBLASLt's conditions, which are also those of hipBLASLt's tuned kernels.
  const int64_t all_strides = a->leading | b->leading | op.k | op.n * size_of(op.output);
  if (is_float8(op.operands) && (a->is_transposed || !b->is_transposed || all_strides % kAlignmentBytes != 0))
    return false;
  return std::max({op.batch, op.m, op.n, op.k, a->leading, b->leading}) <= INT32_MAX;
}

}  // namespace scoria::gpu
