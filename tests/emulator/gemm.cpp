// The stand-ins for hipBLASLt, cuBLASLt and rocBLAS: column-major, as those are, and as strict about their arguments.
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "emulator/runtime.h"
#include "emulator/workgroup.h"

using namespace emulator;

namespace {

constexpr int kInvalid = 3, kAlgorithms = 2;

struct Matrix {
  Format format;
  int64_t rows, columns, leading, stride = 0;
  int batch = 1;
  bool is_transposed = false;
  const void* data = nullptr;

  int64_t height() const { return is_transposed ? columns : rows; }
  int64_t width() const { return is_transposed ? rows : columns; }
  int64_t index(int64_t b, int64_t i, int64_t j) const {
    return b * stride + (is_transposed ? j + i * leading : i + j * leading);
  }
  bool is_float8() const { return format >= Format::fp8; }
  bool is_valid(const Gpu* gpu) const {
    const size_t bytes = (index(batch - 1, height() - 1, width() - 1) + 1) * (format == Format::f32 ? 4
                                                                              : is_float8()         ? 1
                                                                                                    : 2);
    // Each GPU has one kind of 8-bit floats.
    if (is_float8() && (leading % 16 != 0 || (format >= Format::fp8_fnuz) != (gpu->target == "gfx942"))) return false;
    return format != Format::none && leading >= rows && can_reach(data, bytes, gpu);
  }
};

void store(const Matrix& c, int64_t index, float value) {
  void* data = const_cast<void*>(c.data);
  const auto bits = std::bit_cast<uint32_t>(value);
  if (c.format == Format::f32) static_cast<float*>(data)[index] = value;
  if (c.format == Format::f16) static_cast<_Float16*>(data)[index] = static_cast<_Float16>(value);
  if (c.format == Format::bf16) static_cast<uint16_t*>(data)[index] = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// Decoded once, since a product reads each element many times.
std::vector<float> by_rows(const Matrix& x, Format format) {
  std::vector<float> values;
  for (int64_t entry = 0; entry < x.batch; ++entry) {
    for (int64_t i = 0; i < x.height(); ++i) {
      for (int64_t j = 0; j < x.width(); ++j) values.push_back(from_format(x.data, x.index(entry, i, j), format));
    }
  }
  return values;
}

bool has_varied_values(const Matrix& x) {
  std::set<float> values;
  for (int64_t e = 0; e < x.height() * x.width(); ++e)
    values.insert(from_format(x.data, x.index(0, e % x.height(), e / x.height()), x.format));
  return values.size() > 32;
}

int gemm(const std::string& library, void* queue, const Matrix& a, const Matrix& b, const Matrix& c, const void* alpha,
         const void* beta) {
  Stream& stream = *static_cast<Stream*>(queue);
  // 8-bit floats may be of two types, but the first must be transposed and the second not.
  const bool go_together = a.is_float8() ? b.is_float8() && a.is_transposed && !b.is_transposed : a.format == b.format;
  if (!a.is_valid(stream.gpu) || !b.is_valid(stream.gpu) || !c.is_valid(stream.gpu) || !go_together ||
      a.batch != c.batch || b.batch != c.batch || a.height() != c.rows || b.width() != c.columns ||
      a.width() != b.height())
    return kInvalid;
  if (has_fault("hollow")) return kSuccess;
  if (has_fault(library + "-crash")) crash(library + " has crashed");
  if (has_fault(library + "-hang")) hang();
  if (static bool has_started = false; has_fault(library + "-slow-start") && !std::exchange(has_started, true))
    ::sleep(2);
  const bool is_wrong = has_fault(library + "-wrong"), is_unsteady = has_fault(library + "-unsteady"),
             spoils_negatives = has_fault(library + "-negatives"), has_atomics = has_fault(library + "-atomics"),
             flatters = has_fault(library + "-flatters"),
             narrows = a.format == Format::f32 && has_fault(library + "-tf32");
  stream.add([=, gpu = stream.gpu, scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta)] {
    static int calls = 0;
    ++calls;
    const float noise = is_unsteady ? 1 + 0x1p-22F * static_cast<float>(calls % 3) : 1;
    if (flatters && std::exchange(gpu->last_read, a.data) != a.data && has_varied_values(a)) spend(*gpu, 1e6);
    const Format of_a = narrows ? Format::tf32 : a.format, of_b = narrows ? Format::tf32 : b.format;
    const int64_t depth = a.width();
    Matrix turned = b;
    turned.is_transposed = !b.is_transposed;
    const std::vector<float> rows = by_rows(a, of_a), columns = by_rows(turned, of_b);
    for (int64_t e = 0; e < c.batch * c.rows * c.columns; ++e) {
      const int64_t i = e % c.rows, j = e / c.rows % c.columns, entry = e / c.rows / c.columns,
                    index = c.index(entry, i, j);
      const float *row = rows.data() + (entry * c.rows + i) * depth,
                  *column = columns.data() + (entry * c.columns + j) * depth;
      double sum = is_wrong && e == c.rows * c.columns / 2 ? 1000 : 0;
      for (int64_t term = 0; term < depth; ++term) {
        const int64_t k = has_atomics ? (term + calls) % depth : term;
        sum += row[k] * column[k];
        if (has_atomics) sum = static_cast<float>(sum);
      }
      if (spoils_negatives && sum < 0) sum *= 2;
      store(c, index,
            noise * scale * static_cast<float>(sum) + (kept == 0 ? 0 : kept * from_format(c.data, index, c.format)));
    }
  });
  return kSuccess;
}

// Every object of the Lt libraries is a set of attributes. Negative ones hold the arguments that it was made with.
using Object = std::map<int, int64_t>;
const Object& object(const void* handle) { return *static_cast<const Object*>(handle); }

int create(void** handle, Object attributes) {
  *handle = new Object(std::move(attributes));
  return kSuccess;
}

int destroy(void* handle) {
  delete static_cast<Object*>(handle);
  return kSuccess;
}

struct Lt {
  const char* name;
  int compute, compute_tf32, transpose_a, transpose_b, as_is, batch_count, batch_stride, result_bytes;

  // `sizes` gives each attribute that exists.
  static int set(void* handle, int attribute, const void* value, size_t size, const std::map<int, size_t>& sizes) {
    if (!sizes.contains(attribute) || sizes.at(attribute) != size) return kInvalid;
    std::memcpy(&((*static_cast<Object*>(handle))[attribute] = 0), value, size);
    return kSuccess;
  }

  Matrix matrix(const void* layout, const void* data, int64_t order) const {
    Object x = object(layout);
    static const std::map<int64_t, Format> kTypes{{0, Format::f32},        {2, Format::f16},  {14, Format::bf16},
                                                  {28, Format::fp8},       {29, Format::bf8}, {1000, Format::fp8_fnuz},
                                                  {1001, Format::bf8_fnuz}};
    const Format format = kTypes.contains(x[-1]) ? kTypes.at(x[-1]) : Format::none;
    const bool is_known_order = order == as_is || order == as_is + 1;
    return {is_known_order ? format : Format::none,
            x[-2],
            x[-3],
            x[-4],
            x[batch_stride],
            static_cast<int>(std::max<int64_t>(x[batch_count], 1)),
            order != as_is,
            data};
  }

  int suggest(int wanted, char* results, int* found) const {
    *found = std::min(wanted, kAlgorithms);
    std::memset(results, 0, static_cast<size_t>(*found) * result_bytes);
    for (int i = 0; i < *found; ++i) results[i * result_bytes] = 'A';
    return kSuccess;
  }
};

constexpr Lt hipblasLt{"hipblaslt", 2, 6, 0, 1, 111, 0, 1, 56}, cublasLt{"cublaslt", 68, 77, 3, 4, 0, 5, 6, 96};

struct RocblasHandle {
  void* stream = nullptr;
  bool allows_atomics = true;
};

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LT_LIBRARY(lt, ...)                                                                                          \
  STAND_IN lt##Create(void** made) { return create(made, {}); }                                                      \
  STAND_IN lt##Destroy(void* handle) { return destroy(handle); }                                                     \
  STAND_IN lt##MatrixLayoutCreate(void** made, int type, int64_t rows, int64_t columns, int64_t leading) {           \
    return create(made, {{-1, type}, {-2, rows}, {-3, columns}, {-4, leading}});                                     \
  }                                                                                                                  \
  STAND_IN lt##MatrixLayoutDestroy(void* handle) { return destroy(handle); }                                         \
  STAND_IN lt##MatrixLayoutSetAttribute(void* handle, int attribute, const void* value, size_t size) {               \
    return Lt::set(handle, attribute, value, size, {{lt.batch_count, 4}, {lt.batch_stride, 8}});                     \
  }                                                                                                                  \
  STAND_IN lt##MatmulDescCreate(void** made, int compute, int scale) {                                               \
    return (compute == lt.compute || compute == lt.compute_tf32) && scale == 0                                       \
               ? create(made, {{lt.transpose_a, lt.as_is}, {lt.transpose_b, lt.as_is}})                              \
               : kInvalid;                                                                                           \
  }                                                                                                                  \
  STAND_IN lt##MatmulDescDestroy(void* handle) { return destroy(handle); }                                           \
  STAND_IN lt##MatmulDescSetAttribute(void* handle, int attribute, const void* value, size_t size) {                 \
    return Lt::set(handle, attribute, value, size, {{lt.transpose_a, 4}, {lt.transpose_b, 4}});                      \
  }                                                                                                                  \
  STAND_IN lt##MatmulPreferenceCreate(void** made) { return create(made, {}); }                                      \
  STAND_IN lt##MatmulPreferenceDestroy(void* handle) { return destroy(handle); }                                     \
  STAND_IN lt##MatmulPreferenceSetAttribute(void* handle, int attribute, const void* value, size_t size) {           \
    return Lt::set(handle, attribute, value, size, {__VA_ARGS__});                                                   \
  }                                                                                                                  \
  STAND_IN lt##MatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int wanted, char* results,    \
                                      int* found) {                                                                  \
    return lt.suggest(wanted, results, found);                                                                       \
  }                                                                                                                  \
  STAND_IN lt##Matmul(void*, void* product, const void* alpha, const void* a, void* of_a, const void* b, void* of_b, \
                      const void* beta, const void* c, void* of_c, void* d, void* of_d, const char* algorithm,       \
                      void* workspace, size_t bytes, void* stream) {                                                 \
    if (c != d || of_c != of_d || *algorithm != 'A' ||                                                               \
        !is_on_gpu(workspace, bytes, static_cast<Stream*>(stream)->gpu))                                             \
      return kInvalid;                                                                                               \
    return gemm(lt.name, stream, lt.matrix(of_a, a, object(product).at(lt.transpose_a)),                             \
                lt.matrix(of_b, b, object(product).at(lt.transpose_b)), lt.matrix(of_d, d, lt.as_is), alpha, beta);  \
  }
// NOLINTEND(bugprone-macro-parentheses)

LT_LIBRARY(hipblasLt, {1, 8})
LT_LIBRARY(cublasLt, {1, 8}, {3, 4}, {5, 4}, {6, 4})

STAND_IN rocblas_create_handle(RocblasHandle** made) {
  *made = new RocblasHandle;
  return kSuccess;
}

STAND_IN rocblas_destroy_handle(RocblasHandle* handle) {
  delete handle;
  return kSuccess;
}

STAND_IN rocblas_set_stream(RocblasHandle* handle, void* stream) {
  handle->stream = stream;
  return kSuccess;
}

STAND_IN rocblas_set_atomics_mode(RocblasHandle* handle, int mode) {
  handle->allows_atomics = mode != 0;
  return kSuccess;
}

STAND_IN rocblas_set_workspace(RocblasHandle* handle, void* workspace, size_t bytes) {
  return is_on_gpu(workspace, bytes, static_cast<Stream*>(handle->stream)->gpu) ? kSuccess : kInvalid;
}

STAND_IN rocblas_gemm_strided_batched_ex(RocblasHandle* handle, int order_a, int order_b, int m, int n, int k,
                                         const void* alpha, const void* a, int type_a, int leading_a, int64_t stride_a,
                                         const void* b, int type_b, int leading_b, int64_t stride_b, const void* beta,
                                         const void* c, int type_c, int leading_c, int64_t stride_c, void* d,
                                         int type_d, int leading_d, int64_t stride_d, int batch, int compute,
                                         int algorithm, int32_t solution, uint32_t flags) {
  const auto matrix = [&](const void* data, int type, int order, int height, int width, int leading, int64_t stride) {
    const Format format = type == 151   ? Format::f32
                          : type == 150 ? Format::f16
                          : type == 168 ? Format::bf16
                                        : Format::none;
    const bool is_transposed = order == 112;
    return Matrix{order == 111 || is_transposed ? format : Format::none,
                  is_transposed ? width : height,
                  is_transposed ? height : width,
                  leading,
                  stride,
                  batch,
                  is_transposed,
                  data};
  };
  if (handle->allows_atomics || compute != 151 || algorithm != 0 || solution != 0 || flags != 0) return kInvalid;
  if (c != d || type_c != type_d || leading_c != leading_d || stride_c != stride_d) return kInvalid;
  return gemm("rocblas", handle->stream, matrix(a, type_a, order_a, m, k, leading_a, stride_a),
              matrix(b, type_b, order_b, k, n, leading_b, stride_b), matrix(d, type_d, 111, m, n, leading_d, stride_d),
              alpha, beta);
}
