#pragma once

// The emulated GPUs behind the stand-in libraries. The environment sets them up:
//
//   EMULATED_GPUS        targets with options, as in "gfx1201 gfx1103,integrated sm_80,megabytes=512,units=108"
//   EMULATED_GPU_NAME    the product's, in place of "Emulated TARGET"
//   EMULATED_GPU_FAULTS  words, from the list below
//   EMULATED_GPU_LOG     a file that gets a line for each launch, graph, wait, hang and aborted communicator, and for
//   each
//                        kernel that runs beside a collective
//   EMULATED_GPU_LOCK    a file. With it, NVIDIA's GPUs are in exclusive-process mode
//   EMULATED_GPU_RESET   a file. If it is there at a process's tenth wait, it is removed and the GPU is lost
//
// The words:
//
//   old-runtime, no-start, out-of-resources, stub, nvml-mismatch, no-graphs, lost-after-N (waits)
//   masks                     ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES count
//   steady-clock              events count work and not time
//   jit                       a module that is not in CUDA's cache is logged as "jit", and put there
//   hollow                    it loads real code objects, cubins and PTX, and computes nothing
//   old-cubins                it then refuses cubins, as a driver older than their ptxas does
//   For hipblaslt, rocblas and cublaslt:
//   LIBRARY-wrong, -negatives (only those are wrong), -crash, -hang, -slow-start, -unsteady,
//   -atomics                  it adds in f32, in an order that changes
//   -tf32                     it rounds f32 operands
//   -flatters                 on the steady clock it is fast only with warm caches, or on few distinct values
//   For RCCL and NCCL alike:
//   rccl-corrupts-gather (the last member's part of every gather of floats is shifted), rccl-doubles-sums (of
//   reduce-scatters), rccl-hangs, rccl-hangs-at-start, rccl-loses-peer and rccl-old
//
// These options give one GPU a fault:
//
//   hang, hang-to-peer, hung-sensors   waits, copies to another GPU, or NVML's readings never return
//   slow=FACTOR                        on the steady clock
//   bad-bit=BYTE                       a bit of its memory is stuck at 1
//   flip-in-training=N                 a bit flips once, in the Nth graph of more than ten launches
//   bad-peer, loses-tiny-uploads       direct copies to or from it are spoilt; or uploads of 8 bytes are dropped
//   flushes, sloppy, miscounts         its matrix unit: see workgroup.h
//   off-the-bus, ecc=N                 for NVML

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#define STAND_IN extern "C" __attribute__((visibility("default"))) int

namespace emulator {

// The numbers that HIP and CUDA share.
enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kStubLibrary = 34,
  kDeviceUnavailable = 46,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kOtherTarget = 209,
  kNotFound = 500,
  kNotReady = 600,
  kLaunchFailed = 719,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
};

template <class T>
int give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return kSuccess;
}

struct Gpu {
  std::string target;
  int number = 0;  // Among those of both vendors.
  std::map<std::string, double> options;
  size_t bytes = 0, used = 0;
  double steady_seconds = 1;
  const void* last_read = nullptr;  // By a library, unless a kernel has run since.
  int open_collectives = 0;         // Begun, and not yet waited for.

  bool has(const std::string& name) const { return options.contains(name); }
  double option(const std::string& name, double otherwise = 0) const {
    return has(name) ? options.at(name) : otherwise;
  }
  int units() const { return static_cast<int>(option("units", 4)); }
  int bus() const { return 0x10 + number; }
  std::string uuid() const { return "GPU-" + std::to_string(number) + "-emulated"; }
  bool is_amd() const { return target.starts_with("gfx"); }
  int wave() const { return target.starts_with("gfx9") ? 64 : 32; }
};

// Work runs only when the host waits for it, so a missing wait shows.
struct Stream {
  struct Work {
    std::function<void()> run;
    std::function<bool()> is_ready;  // Empty: always.
  };
  // Each is emptied as it is run.
  using LateWork = std::vector<std::shared_ptr<std::function<void()>>>;

  Gpu* gpu;
  int priority = 0;  // Less is higher.
  std::deque<Work> queued;
  std::vector<std::function<void()>>* capture = nullptr;
  bool is_eager = false;  // Its work runs as soon as it can, before any other stream's.
  LateWork late;

  void add(std::function<void()> work, std::function<bool()> is_ready = {});
  // It counts as done, but runs only when another stream or the host waits for it.
  void add_late(std::function<void()> work);
};

// As far as they can go without waiting.
void run_eager_streams();
void run_lazy_streams();

std::vector<Gpu*> installed_gpus(bool amd);
// Those that the masks leave.
std::vector<Gpu*> gpus_of(bool amd);
[[noreturn]] void hang();
int start(bool amd);
// As it was when the runtime started, which is when ROCr reads it.
bool keeps_scratch();
int select(bool amd, int ordinal);
Gpu* selected_gpu();
void log(const char* event);
// The steady clock gives a workgroup a nanosecond, which is faster than any card.
void spend(Gpu& gpu, double groups);
bool has_fault(const std::string& word);
// Whether the bytes lie within one allocation of that GPU.
bool is_on_gpu(const void* memory, size_t bytes, const Gpu* gpu);
// The same, or of pinned host memory.
bool can_reach(const void* memory, size_t bytes, const Gpu* gpu);

// Of the calls that both vendors have.
const char* describe(int status);
int memory_left(size_t* free, size_t* total);
int allocate(void** memory, size_t bytes);
int release(void* memory);
int allocate_pinned(void** memory, size_t bytes, unsigned flags);
int release_pinned(void* memory);
int copy_in(void* memory, void* host, size_t bytes, void* stream);
int copy_out(void* host, void* memory, size_t bytes, void* stream);
int copy_across(void* to, void* from, size_t bytes, void* stream);

int make_stream(void** stream, unsigned flags, int priority);
int release_stream(void* stream);
int wait_for_stream(void* stream);
int query_stream(void* stream);
int wait_for_event(void* stream, void* event, unsigned flags);
int load_module(void** module, const void* image);
int release_module(void* module);
int find_kernel(void** kernel, void* module, const char* name);
int allow_shared_bytes(void* kernel, int bytes);
int launch(void* kernel, unsigned groups, unsigned groups_y, unsigned groups_z, unsigned threads, unsigned threads_y,
           unsigned threads_z, unsigned shared_bytes, void* stream, void** arguments, void** extra);
int make_event(void** event, unsigned flags);
int release_event(void* event);
int record_event(void* event, void* stream);
int query_event(void* event);
int milliseconds_between(float* milliseconds, void* start, void* end);
int begin_capture(void* stream, int mode);
int end_capture(void* stream, void** capture);
int make_graph(void** graph, void* capture, unsigned long long flags);
int release_graph(void* graph);
int launch_graph(void* graph, void* stream);

}  // namespace emulator
