#include "engine/compiler/gpu/resources.h"

#include <elf.h>

#include <cstring>
#include <sstream>

#include "base/error.h"
#include "base/host.h"
#include "base/json.h"
#include "base/limits.h"
#include "engine/compiler/gpu/cubins.h"

namespace scoria::gpu {
namespace {

using BySymbol = std::map<std::string, Resources>;

std::string_view bytes_at(std::string_view object, uint64_t offset, uint64_t size) {
  if (offset > object.size() || size > object.size() - offset) fail("it is cut short");
  return object.substr(offset, size);
}

template <class T>
T read_at(std::string_view object, uint64_t offset) {
  T value{};
  const std::string_view bytes = bytes_at(object, offset, sizeof(T));
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

// The reader of MessagePack recurses, and has no limit of its own.
class NestingLimit : public nlohmann::json_sax<SortedJson> {
 public:
  bool start_object(size_t) override { return ++depth_ <= kDeepestJson; }
  bool start_array(size_t) override { return ++depth_ <= kDeepestJson; }
  bool end_object() override { return depth_-- > 0; }
  bool end_array() override { return depth_-- > 0; }
  bool parse_error(size_t, const std::string&, const SortedJson::exception&) override { return false; }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool key(std::string&) override { return true; }

 private:
  size_t depth_ = 0;
};

// The note NT_AMDGPU_METADATA, which is MessagePack. Empty if another compiler has left it out.
SortedJson metadata_of(std::string_view object) {
  constexpr uint32_t kMetadata = 32;
  if (!object.starts_with(ELFMAG)) fail("it is not ELF");
  const auto header = read_at<Elf64_Ehdr>(object, 0);
  for (int i = 0; i < header.e_shnum; ++i) {
    const auto section = read_at<Elf64_Shdr>(object, header.e_shoff + i * sizeof(Elf64_Shdr));
    if (section.sh_type != SHT_NOTE) continue;
    const auto note = read_at<Elf64_Nhdr>(object, section.sh_offset);
    if (note.n_type != kMetadata) continue;
    const std::string_view packed =
        bytes_at(object, section.sh_offset + sizeof(note) + round_up(note.n_namesz, 4), note.n_descsz);
    if (NestingLimit limit; !SortedJson::sax_parse(packed, &limit, SortedJson::input_format_t::msgpack))
      fail("its metadata is not MessagePack, or is nested too deeply");
    return SortedJson::from_msgpack(packed);
  }
  return SortedJson::object();
}

BySymbol of_code_object(const Path& file) {
  const std::string object = read_file(file);
  BySymbol result;
  std::string fault;
  try {
    for (const SortedJson& kernel : metadata_of(object).value("amdhsa.kernels", SortedJson::array())) {
      const auto number = [&](const char* key) {
        const SortedJson count = kernel.value(key, SortedJson(0));
        if (!count.is_number_integer() || count < 0 || count > UINT32_MAX) fail("{} is not a count", key);
        return count.get<int64_t>();
      };
      result[kernel.at(".name")] = {number(".vgpr_count"), number(".group_segment_fixed_size"),
                                    number(".vgpr_spill_count") + number(".sgpr_spill_count"),
                                    number(".private_segment_fixed_size")};
    }
    return result;
  } catch (const Error& error) {
    fault = error.what();
  } catch (const SortedJson::exception& error) {
    fault = cause_of(error);
  }
  fail("{}: cannot read the code object: {}", file.string(), fault);
}

BySymbol of_report(const std::string& report) {
  BySymbol result;
  Resources* current = nullptr;
  std::istringstream lines(report);
  for (std::string line; std::getline(lines, line);) {
    const auto number_before = [&](const char* words) -> int64_t {
      const size_t end = line.find(words);
      return end == std::string::npos ? 0 : std::stoll(line.substr(line.rfind(' ', end - 1)));
    };
    if (const size_t name = line.find("Function properties for "); name != std::string::npos)
      current = &result[line.substr(line.rfind(' ') + 1)];
    if (current == nullptr) continue;
    current->registers += number_before(" registers");
    current->shared_bytes += number_before(" bytes smem");
    current->spills += number_before(" bytes spill stores") / 4;
    current->scratch_bytes += number_before(" bytes stack frame");
  }
  return result;
}

// What four SIMDs share, and what each has. On RDNA they are a pair of compute units.
struct Limits {
  int64_t shared_bytes, registers, granule, waves;
};

Limits limits_of(const Architecture& gpu) {
  const std::string& name = gpu.name;
  if (!gpu.is_amd()) {
    const bool is_server = name == "sm_80" || name == "sm_90" || name == "sm_100";
    return {(name == "sm_80" ? 164 : is_server ? 228 : 100) << 10, 512, 8, is_server ? 16 : 12};
  }
  if (gpu.family.name == "cdna") return {(name == "gfx950" ? 160 : 64) << 10, 512, 8, 8};
  if (gpu.wave == 64) return {64 << 10, 256, 4, 10};
  const bool has_more_registers =
      name == "gfx1100" || name == "gfx1101" || name == "gfx1151" || gpu.family.name == "rdna4";
  return {(gpu.family.name == "gfx125" ? 320 : 128) << 10, has_more_registers ? 1536 : 1024,
          has_more_registers ? 24 : 16, 16};
}

int64_t occupancy(const Resources& used, int threads, const Architecture& gpu) {
  const Limits limits = limits_of(gpu);
  const int64_t by_registers = limits.registers / round_up(std::max<int64_t>(used.registers, 1), limits.granule);
  const int64_t by_memory = limits.shared_bytes / std::max<int64_t>(used.shared_bytes, 1) * (threads / gpu.wave) / 4;
  return std::max<int64_t>(1, std::min({limits.waves, by_registers, by_memory}));
}

}  // namespace

std::vector<std::optional<Resources>> resources_of(const std::vector<KernelSource>& kernels,
                                                   const CachedKernels& cached, const Architecture& gpu) {
  std::set<Path> files;
  for (const CachedKernel& kernel : cached.kernels) files.insert(kernel.library);
  std::map<Path, BySymbol> libraries;
  if (gpu.is_amd()) {
    for (const Path& file : files) libraries[file] = of_code_object(file);
  } else {
    for (const auto& [file, assembly] : assemble(files, gpu, usable_cpus()))
      libraries[file] = of_report(assembly.report);
  }
  std::vector<std::optional<Resources>> result(kernels.size());
  for (size_t i = 0; i < kernels.size(); ++i) {
    const auto& [library, symbol] = cached.kernels[i];
    if (!libraries[library].contains(symbol)) continue;
    result[i] = libraries[library][symbol];
    result[i]->shared_bytes += dynamic_shared_bytes(kernels[i], gpu);
    result[i]->occupancy = occupancy(*result[i], kernels[i].threads, gpu);
  }
  return result;
}

}  // namespace scoria::gpu
