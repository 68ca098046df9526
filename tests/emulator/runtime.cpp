#include "emulator/runtime.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <sstream>
#include <utility>

#include "emulator/workgroup.h"

namespace emulator {
namespace {

constexpr size_t kPage = 4096, kFence = 16 << 20;
constexpr unsigned kStaticSharedBytes = 48 << 10;  // On NVIDIA.
using Graph = std::vector<std::function<void()>>;
using Clock = std::chrono::steady_clock;

struct Allocation {
  size_t bytes;
  Gpu* gpu;           // Null for pinned host memory.
  size_t first_byte;  // Of the GPU's memory.
};

struct Module {
  void* library;
  int file;
  Gpu* gpu;
  std::string_view image;  // Of a hollow one. Its owner keeps it.
};

struct Kernel {
  void (*entry)(char* arena, const long* table, unsigned first, unsigned step, const void* maps);
  int threads;
  Gpu* gpu;
  int maps = 0;
  unsigned allowed_shared_bytes = kStaticSharedBytes;  // For a launch to give.
};

// One recording of an event.
struct Mark {
  Stream* stream = nullptr;
  double seconds = 0;  // 0 until it is passed.
  Stream::LateWork late;
};
using Event = std::shared_ptr<Mark>;  // Null until it is recorded.

struct State {
  std::deque<Gpu> gpus;
  Gpu* current = nullptr;
  std::map<const char*, Allocation> allocations;
  std::set<Stream*> streams;
  std::deque<Kernel> kernels;
  int waits = 0, long_graphs = 0;
  bool is_lost = false, keeps_scratch = false;
};

std::vector<std::string> parts_of(const char* text, char separator) {
  std::istringstream stream(text != nullptr ? text : "");
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

std::vector<std::string> words_of(const char* variable) { return parts_of(std::getenv(variable), ' '); }

State& state() {
  static State* const only = [] {
    auto* made = new State;
    for (const std::string& word : words_of("EMULATED_GPUS")) {
      Gpu gpu{word.substr(0, word.find(',')), static_cast<int>(made->gpus.size())};
      for (const std::string& option : parts_of(word.c_str() + gpu.target.size(), ',')) {
        const size_t equals = option.find('=');
        gpu.options[option.substr(0, equals)] = equals == std::string::npos ? 1 : std::stod(option.substr(equals + 1));
      }
      gpu.bytes = static_cast<size_t>(gpu.option("megabytes", 8000)) << 20;
      made->gpus.push_back(gpu);
    }
    return made;
  }();
  return *only;
}

size_t in_pages(size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }
char* first_page(const void* memory) {
  return const_cast<char*>(static_cast<const char*>(memory)) - std::bit_cast<uintptr_t>(memory) % kPage;
}

// The host can reach a GPU's memory only while that GPU runs.
void expose(const Gpu* gpu, int protection) {
  for (const auto& [memory, allocation] : state().allocations) {
    if (allocation.gpu == gpu) ::mprotect(first_page(memory), in_pages(allocation.bytes), protection);
  }
}

void spoil_bad_bit(const Gpu& gpu) {
  const auto byte = static_cast<size_t>(gpu.option("bad-bit"));
  for (const auto& [memory, allocation] : state().allocations) {
    if (allocation.gpu == &gpu && byte - allocation.first_byte < allocation.bytes)
      const_cast<char*>(memory)[byte - allocation.first_byte] |= 0x10;
  }
}

// A bit of the first exponent of the GPU's largest allocation, where a plan has its state.
void flip_a_bit(const Gpu* gpu) {
  const auto largest = std::ranges::max_element(
      state().allocations, {}, [&](const auto& entry) { return entry.second.gpu == gpu ? entry.second.bytes : 0; });
  const_cast<char*>(largest->first)[3] ^= 0x40;
}

void run_late(const Stream::LateWork& late) {
  for (const auto& work : late) {
    if (*work) std::exchange(*work, {})();
  }
}

// Gives whether there was any that could run. The GPU's memory must be exposed.
bool run_next(Stream& stream) {
  if (stream.queued.empty() || (stream.queued.front().is_ready && !stream.queued.front().is_ready())) return false;
  stream.queued.front().run();
  stream.queued.pop_front();
  if (stream.gpu->has("bad-bit")) spoil_bad_bit(*stream.gpu);
  return true;
}

// Runs the GPU's eager streams, and `lazy` if it is given, until none can go on or `is_enough`.
void advance(Gpu* gpu, Stream* lazy, const std::function<bool()>& is_enough = [] { return false; }) {
  if (gpu->has("hang") || state().is_lost) return;
  expose(gpu, PROT_READ | PROT_WRITE);
  do {
    for (Stream* stream : state().streams) {
      while (stream->is_eager && stream->gpu == gpu && run_next(*stream)) {
      }
    }
  } while (lazy != nullptr && !is_enough() && run_next(*lazy));
  expose(gpu, PROT_NONE);
}

int drain(Stream& stream) {
  if (stream.gpu->has("hang")) hang();
  if (stream.capture != nullptr) return kCaptureUnsupported;
  if (state().is_lost) stream.queued.clear();
  if (state().is_lost) return kLaunchFailed;
  if (stream.is_eager) stream.add([&stream] { run_late(std::exchange(stream.late, {})); });
  while (!stream.queued.empty()) {
    advance(stream.gpu, &stream);
    if (stream.queued.empty()) break;
    // It waits for another stream, or another process.
    run_lazy_streams();
    ::usleep(100);
  }
  return kSuccess;
}

// An allocation ends against a fence that nothing may touch.
int map(void** memory, size_t bytes, Gpu* gpu) {
  bytes = (bytes + 255) / 256 * 256;
  void* range =
      ::mmap(nullptr, in_pages(bytes) + 2 * kFence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) return kOutOfMemory;
  char* pages = static_cast<char*>(range) + kFence;
  ::mprotect(pages, in_pages(bytes), PROT_READ | PROT_WRITE);
  // expose() changes the protection of every page that has been touched, at each launch.
  ::madvise(pages, in_pages(bytes), MADV_HUGEPAGE);
  // New memory is not zeros. Only the start is spoilt, so that a large allocation stays cheap.
  if (gpu != nullptr) std::memset(pages, 0xff, std::min<size_t>(in_pages(bytes), 16 << 20));
  if (gpu != nullptr) ::mprotect(pages, in_pages(bytes), PROT_NONE);
  *memory = pages + in_pages(bytes) - bytes;
  state().allocations[static_cast<char*>(*memory)] = {bytes, gpu, gpu != nullptr ? gpu->used : 0};
  if (gpu != nullptr) gpu->used += bytes;
  return kSuccess;
}

int unmap(void* memory, bool is_pinned) {
  const auto found = state().allocations.find(static_cast<char*>(memory));
  if (found == state().allocations.end() || (found->second.gpu == nullptr) != is_pinned)
    crash("memory is freed that was not allocated so");
  // As in both runtimes, freeing waits for all work.
  log("wait");
  for (Stream* stream : state().streams) drain(*stream);
  if (!is_pinned) found->second.gpu->used -= found->second.bytes;
  ::munmap(first_page(memory) - kFence, in_pages(found->second.bytes) + 2 * kFence);
  state().allocations.erase(found);
  return kSuccess;
}

int copy(void* to, const void* from, size_t bytes, Stream& stream, bool is_inward) {
  // Memory that is not pinned would make the copy wait.
  if (!is_on_gpu(is_inward ? to : from, bytes, stream.gpu) || !is_on_gpu(is_inward ? from : to, bytes, nullptr))
    return kInvalidValue;
  if (is_inward && bytes == 8 && stream.gpu->has("loses-tiny-uploads")) return kSuccess;
  stream.add([=] { std::memcpy(to, from, bytes); });
  return kSuccess;
}

// Of one workgroup, from the vendors' tables.
unsigned most_shared_bytes(const Gpu& gpu) {
  static const std::map<std::string, unsigned> kKilobytes{{"gfx950", 160}, {"sm_70", 96},  {"sm_75", 64},
                                                          {"sm_80", 163},  {"sm_90", 227}, {"sm_100", 227}};
  return (kKilobytes.contains(gpu.target) ? kKilobytes.at(gpu.target) : gpu.is_amd() ? 64 : 99) << 10;
}

// In an order that changes from launch to launch.
void run_grid(const std::function<void()>& kernel, unsigned groups, int threads, unsigned shared_bytes, Gpu& gpu) {
  spend(gpu, groups);
  gpu.last_read = nullptr;
  if (gpu.open_collectives > 0) log("overlap");
  matrix_faults() = {gpu.has("flushes"), gpu.has("sloppy"), gpu.has("miscounts")};
  static std::minstd_rand random(std::random_device{}());
  const uint64_t first = random();
  uint64_t stride = random() % groups + 1;
  while (std::gcd(stride, uint64_t{groups}) != 1) ++stride;
  const Limits limits{gpu.wave(), gpu.is_amd() || shared_bytes > 0 ? most_shared_bytes(gpu) : kStaticSharedBytes,
                      shared_bytes};
  machine().groups = groups;
  for (uint64_t i = 0; i < groups; ++i) run_workgroup(kernel, (first + i * stride) % groups, threads, limits);
}

size_t elf_bytes(const void* image) {
  const auto& header = *static_cast<const Elf64_Ehdr*>(image);
  return header.e_shoff + size_t{header.e_shnum} * header.e_shentsize;
}

// As NVIDIA's manual has it, the cache is CUDA_CACHE_PATH or else under the home, and need not be writable.
void compile_unless_cached(std::string_view image) {
  const char *named = std::getenv("CUDA_CACHE_PATH"), *home = std::getenv("HOME");
  const std::filesystem::path folder = named != nullptr
                                           ? named
                                           : std::string(home != nullptr ? home : "") + "/.nv/ComputeCache",
                              entry = folder / std::to_string(std::hash<std::string_view>()(image));
  std::error_code error;
  if (std::filesystem::exists(entry, error)) return;
  log("jit");
  std::filesystem::create_directories(folder, error);
  std::ofstream(entry) << '\n';
}

int load_hollow(void** module, const void* image) {
  Gpu* gpu = state().current;
  const auto* bytes = static_cast<const char*>(image);
  const bool is_elf = std::memcmp(image, ELFMAG, SELFMAG) == 0,
             is_cubin = is_elf && static_cast<const Elf64_Ehdr*>(image)->e_machine == EM_CUDA;
  if (gpu->is_amd() != (is_elf && !is_cubin) || (is_cubin && has_fault("old-cubins"))) return kInvalidImage;
  const std::string_view whole(bytes, is_elf ? elf_bytes(image) : std::strlen(bytes));
  if (!is_cubin && whole.find(gpu->is_amd() ? "amdhsa--" + gpu->target : ".target sm_") == std::string_view::npos)
    return kOtherTarget;
  if (!is_elf && has_fault("jit")) log("jit");
  *module = new Module{nullptr, -1, gpu, whole};
  return kSuccess;
}

}  // namespace

void Stream::add(std::function<void()> work, std::function<bool()> is_ready) {
  if (capture != nullptr) return capture->push_back(std::move(work));
  queued.push_back({std::move(work), std::move(is_ready)});
}

void Stream::add_late(std::function<void()> work) {
  std::erase_if(late, [](const auto& earlier) { return !*earlier; });
  late.push_back(std::make_shared<std::function<void()>>(std::move(work)));
}

void run_eager_streams() { advance(state().current, nullptr); }

void run_lazy_streams() {
  for (Stream* stream : state().streams) {
    if (!stream->is_eager && !stream->queued.empty()) advance(stream->gpu, stream);
  }
}

Gpu* selected_gpu() { return state().current; }

void log(const char* event) {
  if (const char* file = std::getenv("EMULATED_GPU_LOG")) std::ofstream(file, std::ios::app) << event << '\n';
}

void spend(Gpu& gpu, double groups) { gpu.steady_seconds += 1e-9 * groups * gpu.option("slow", 1); }

std::vector<Gpu*> installed_gpus(bool amd) {
  std::vector<Gpu*> found;
  for (Gpu& gpu : state().gpus) {
    if (gpu.is_amd() == amd) found.push_back(&gpu);
  }
  return found;
}

std::vector<Gpu*> gpus_of(bool amd) {
  std::vector<Gpu*> installed = installed_gpus(amd), left;
  const char* mask = std::getenv(amd ? "ROCR_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES");
  if (mask == nullptr || !has_fault("masks")) return installed;
  for (const std::string& entry : parts_of(mask, ',')) {
    for (size_t i = 0; i < installed.size(); ++i) {
      if (entry == (amd ? std::to_string(i) : installed[i]->uuid())) left.push_back(installed[i]);
    }
  }
  return left;
}

void hang() {
  log("hang");
  while (true) ::pause();
}

bool keeps_scratch() { return state().keeps_scratch; }

int start(bool amd) {
  if (amd) state().keeps_scratch = words_of("HSA_NO_SCRATCH_RECLAIM") == std::vector<std::string>{"1"};
  if (!amd && has_fault("stub")) return kStubLibrary;
  return has_fault("no-start")                                   ? kNotInitialized
         : gpus_of(amd).empty() || has_fault("out-of-resources") ? kNoDevice
                                                                 : kSuccess;
}

int select(bool amd, int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(gpus_of(amd))) return kInvalidDevice;
  state().current = gpus_of(amd)[ordinal];
  return kSuccess;
}

bool has_fault(const std::string& word) { return std::ranges::count(words_of("EMULATED_GPU_FAULTS"), word) > 0; }

bool is_on_gpu(const void* memory, size_t bytes, const Gpu* gpu) {
  const char* first = static_cast<const char*>(memory);
  const auto after = state().allocations.upper_bound(first);
  if (after == state().allocations.begin()) return false;
  const auto& [base, allocation] = *std::prev(after);
  return allocation.gpu == gpu && first + bytes <= base + allocation.bytes;
}

bool can_reach(const void* memory, size_t bytes, const Gpu* gpu) {
  return is_on_gpu(memory, bytes, gpu) || is_on_gpu(memory, bytes, nullptr);
}

const char* describe(int status) {
  static const std::map<int, const char*> kWords{
      {kInvalidValue, "invalid argument"},           {kOutOfMemory, "out of memory"},
      {kNotInitialized, "initialization error"},     {kOtherTarget, "no kernel image is available"},
      {kLaunchFailed, "unspecified launch failure"}, {kNotSupported, "operation not supported"}};
  return kWords.contains(status) ? kWords.at(status) : "another error";
}

int memory_left(size_t* free, size_t* total) {
  if (state().current == nullptr) return kInvalidDevice;
  *total = state().current->bytes;
  *free = *total - state().current->used;
  return kSuccess;
}

int allocate(void** memory, size_t bytes) {
  Gpu* gpu = state().current;
  return gpu == nullptr ? kInvalidDevice : bytes > gpu->bytes - gpu->used ? kOutOfMemory : map(memory, bytes, gpu);
}

int release(void* memory) { return unmap(memory, false); }
int allocate_pinned(void** memory, size_t bytes, unsigned /*flags*/) { return map(memory, bytes, nullptr); }
int release_pinned(void* memory) { return unmap(memory, true); }
int copy_in(void* memory, void* host, size_t bytes, void* stream) {
  return copy(memory, host, bytes, *static_cast<Stream*>(stream), true);
}
int copy_out(void* host, void* memory, size_t bytes, void* stream) {
  return copy(host, memory, bytes, *static_cast<Stream*>(stream), false);
}

int copy_across(void* to, void* from, size_t bytes, void* stream) {
  Gpu* source = static_cast<Stream*>(stream)->gpu;
  const auto target = std::ranges::find_if(state().gpus, [&](const Gpu& gpu) { return is_on_gpu(to, bytes, &gpu); });
  if (target == state().gpus.end() || &*target == source || !is_on_gpu(from, bytes, source)) return kInvalidValue;
  static_cast<Stream*>(stream)->add([=] {
    if (source->has("hang-to-peer")) hang();
    spend(*source, static_cast<double>(bytes) / kPage);
    expose(&*target, PROT_READ | PROT_WRITE);
    std::memcpy(to, from, bytes);
    if (source->has("bad-peer") || target->has("bad-peer")) static_cast<char*>(to)[bytes / 3] ^= 4;
    expose(&*target, PROT_NONE);
  });
  return kSuccess;
}

int make_stream(void** stream, unsigned /*flags*/, int priority) {
  if (state().current == nullptr) return kInvalidDevice;
  *stream = *state().streams.insert(new Stream{state().current, priority}).first;
  return kSuccess;
}

int release_stream(void* stream) {
  state().streams.erase(static_cast<Stream*>(stream));
  delete static_cast<Stream*>(stream);
  return kSuccess;
}

int wait_for_stream(void* stream) {
  log("wait");
  state().is_lost |= has_fault("lost-after-" + std::to_string(state().waits++));
  if (const char* file = std::getenv("EMULATED_GPU_RESET"); file != nullptr && state().waits == 10)
    state().is_lost |= std::remove(file) == 0;
  return drain(*static_cast<Stream*>(stream));
}

int query_stream(void* stream) {
  Stream& on = *static_cast<Stream*>(stream);
  if (on.capture != nullptr) return kCaptureUnsupported;
  if (!on.queued.empty()) advance(on.gpu, &on);
  return state().is_lost ? kLaunchFailed : on.queued.empty() ? kSuccess : kNotReady;
}

int wait_for_event(void* stream, void* event, unsigned flags) {
  Stream& on = *static_cast<Stream*>(stream);
  if (flags != 0 || on.capture != nullptr) return kNotSupported;
  if (const Event mark = *static_cast<Event*>(event))
    on.add([mark] { run_late(mark->late); }, [mark] { return mark->seconds != 0; });
  return kSuccess;
}

// The stand-in compiler's "code object" is a shared library for the host.
int load_module(void** module, const void* image) {
  if (has_fault("hollow")) return load_hollow(module, image);
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return kInvalidImage;
  const auto bytes = static_cast<ssize_t>(elf_bytes(image));
  if (has_fault("jit")) compile_unless_cached({static_cast<const char*>(image), elf_bytes(image)});
  const int file = ::memfd_create("kernels", MFD_CLOEXEC);
  if (::write(file, image, bytes) != bytes) return kOutOfMemory;
  void* library = ::dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (library == nullptr) return kInvalidImage;
  const std::string target = static_cast<const char*>(::dlsym(library, "emulated_target")),
                    own = state().current->target;
  // PTX also runs on every later GPU, unless its target ends in "a".
  const bool is_older_ptx = target.starts_with("sm_") && !target.ends_with('a') && own.starts_with("sm_") &&
                            std::stoi(target.substr(3)) < std::stoi(own.substr(3));
  if (target != own && target != own + "a" && !is_older_ptx) return kOtherTarget;
  *static_cast<Machine**>(::dlsym(library, "emulated_machine")) = &machine();
  *module = new Module{library, file, state().current};
  return kSuccess;
}

int release_module(void* module) {
  const std::unique_ptr<Module> owned(static_cast<Module*>(module));
  if (owned->library == nullptr) return kSuccess;
  ::dlclose(owned->library);
  ::close(owned->file);
  return kSuccess;
}

int find_kernel(void** kernel, void* module, const char* name) {
  const Module& in = *static_cast<Module*>(module);
  if (in.library == nullptr) {
    *kernel = &state().kernels.emplace_back(Kernel{nullptr, 0, in.gpu});
    return in.image.find(name) != std::string_view::npos ? kSuccess : kNotFound;
  }
  void* entry = ::dlsym(in.library, name);
  if (entry == nullptr) return kNotFound;
  const int threads = *static_cast<int*>(::dlsym(in.library, (std::string(name) + "_threads").c_str()));
  const auto* maps = static_cast<int*>(::dlsym(in.library, (std::string(name) + "_maps").c_str()));
  *kernel = &state().kernels.emplace_back(
      Kernel{reinterpret_cast<decltype(Kernel::entry)>(entry), threads, in.gpu, maps != nullptr ? *maps : 0});
  return kSuccess;
}

int allow_shared_bytes(void* kernel, int bytes) {
  Kernel& changed = *static_cast<Kernel*>(kernel);
  if (static_cast<unsigned>(bytes) > most_shared_bytes(*changed.gpu)) return kInvalidValue;
  return give(&changed.allowed_shared_bytes, bytes);
}

int launch(void* kernel, unsigned groups, unsigned groups_y, unsigned groups_z, unsigned threads, unsigned threads_y,
           unsigned threads_z, unsigned shared_bytes, void* stream, void** arguments, void** extra) {
  const Kernel& called = *static_cast<Kernel*>(kernel);
  Stream& on = *static_cast<Stream*>(stream);
  if (groups_y * groups_z * threads_y * threads_z != 1 || extra != nullptr) return kNotSupported;
  if (shared_bytes > (on.gpu->is_amd() ? 0 : called.allowed_shared_bytes)) return kInvalidValue;
  char* arena = *static_cast<char**>(arguments[0]);
  const long* table = *static_cast<const long**>(arguments[1]);
  const unsigned first = *static_cast<unsigned*>(arguments[2]), step = *static_cast<unsigned*>(arguments[3]);
  const bool fits =
      groups > 0 && uint64_t{groups} * threads <= UINT32_MAX && threads <= 1024 && threads % on.gpu->wave() == 0;
  if (fits && called.entry == nullptr) return kSuccess;
  if (!fits || static_cast<int>(threads) != called.threads || called.gpu != on.gpu || on.gpu != state().current)
    return kInvalidValue;
  if (!is_on_gpu(arena, 1, on.gpu) || !is_on_gpu(table, 1, on.gpu)) return kInvalidValue;
  if (on.capture == nullptr) log("launch");
  struct alignas(64) Map {
    std::array<char, 128> bytes;
  };
  std::vector<Map> maps(called.maps);
  if (called.maps > 0) std::memcpy(maps.data(), arguments[4], maps.size() * sizeof(Map));
  on.add([=] {
    run_grid([&] { called.entry(arena, table, first, step, maps.data()); }, groups, called.threads, shared_bytes,
             *called.gpu);
  });
  return kSuccess;
}

int make_event(void** event, unsigned /*flags*/) {
  *event = new Event;
  return kSuccess;
}

int release_event(void* event) {
  delete static_cast<Event*>(event);
  return kSuccess;
}

int record_event(void* event, void* stream) {
  Stream& on = *static_cast<Stream*>(stream);
  on.add([&on, mark = *static_cast<Event*>(event) = std::make_shared<Mark>(&on)] {
    mark->late = on.late;
    mark->seconds = has_fault("steady-clock") ? on.gpu->steady_seconds
                                              : std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
  });
  return kSuccess;
}

int query_event(void* event) {
  const Event mark = *static_cast<Event*>(event);
  const auto is_passed = [&] { return mark == nullptr || mark->seconds != 0; };
  if (!is_passed()) advance(mark->stream->gpu, mark->stream, is_passed);
  return state().is_lost ? kLaunchFailed : is_passed() ? kSuccess : kNotReady;
}

int milliseconds_between(float* milliseconds, void* start, void* end) {
  const auto time = [](void* event) {
    const Event& mark = *static_cast<Event*>(event);
    return mark != nullptr ? mark->seconds : 0;
  };
  if (time(start) == 0 || time(end) == 0) return kNotReady;
  *milliseconds = static_cast<float>(1e3 * (time(end) - time(start)));
  return kSuccess;
}

int begin_capture(void* stream, int /*mode*/) {
  if (has_fault("no-graphs")) return kNotSupported;
  static_cast<Stream*>(stream)->capture = new Graph;
  return kSuccess;
}

int end_capture(void* stream, void** capture) {
  *capture = std::exchange(static_cast<Stream*>(stream)->capture, nullptr);
  return *capture != nullptr ? kSuccess : kInvalidValue;
}

int make_graph(void** graph, void* capture, unsigned long long /*flags*/) {
  *graph = new Graph(*static_cast<Graph*>(capture));
  return kSuccess;
}

int release_graph(void* graph) {
  delete static_cast<Graph*>(graph);
  return kSuccess;
}

int launch_graph(void* graph, void* stream) {
  log("graph");
  Stream& on = *static_cast<Stream*>(stream);
  for (const std::function<void()>& work : *static_cast<Graph*>(graph)) on.add(work);
  if (static_cast<Graph*>(graph)->size() > 10 && ++state().long_graphs == on.gpu->option("flip-in-training"))
    on.add([gpu = on.gpu] { flip_a_bit(gpu); });
  return kSuccess;
}

}  // namespace emulator
