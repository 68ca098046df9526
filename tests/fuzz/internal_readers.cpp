// What the compiler and Scoria's own child processes leave in files.
#include <elf.h>

#include "base/json.h"
#include "engine/compiler/gpu/resources.h"
#include "engine/graph/scalar_ops.h"
#include "fuzz/readers.h"
#include "train/make_rule.h"

namespace scoria::fuzz {
namespace {

std::string recorded_program() {
  const Function function{
      .name = "main",
      .nodes = {{.op = ops::Input{0}, .shape = {2}}, {.op = ops::Scalar{ScalarOp::exp}, .shape = {2}, .inputs = {0}}},
      .inputs = {{{"x", DType::f32, {2}}, {AxisRole::batch}}},
      .outputs = {{"y", 1}},
      .assignments = {{0, 1}}};
  return serialize({.state = {{{"s", DType::f32, {2}}}},
                    .functions = {function},
                    .hypers = {{"depth", "int", "8", 2, 16}},
                    .files = {"gpt.cpp"}});
}

void read_program(const Path& file) {
  const std::string bytes = serialize(deserialize_program(read_file(file)));
  ensure(serialize(deserialize_program(bytes)) == bytes, "a program changes when it is read again");
}

template <class Header>
std::string header_bytes(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

// One section, with the note NT_AMDGPU_METADATA.
std::string code_object_with(const std::string& metadata) {
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3}, .e_shoff = sizeof header, .e_shnum = 1};
  const Elf64_Shdr section{.sh_type = SHT_NOTE, .sh_offset = sizeof header + sizeof section};
  const Elf64_Nhdr note{.n_namesz = 7, .n_descsz = static_cast<uint32_t>(metadata.size()), .n_type = 32};
  return header_bytes(header) + header_bytes(section) + header_bytes(note) + std::string("AMDGPU\0\0", 8) + metadata;
}

std::string kernel_metadata() {
  std::string packed;
  Json::to_msgpack(parse_json(R"({"amdhsa.kernels": [{".name": "k", ".vgpr_count": 40, ".vgpr_spill_count": 1,
".sgpr_spill_count": 2, ".group_segment_fixed_size": 4096, ".private_segment_fixed_size": 16}]})"),
                   packed);
  return packed;
}

void read_code_object(const Path& file) {
  static const Target target = gpu::target_named("gfx942");
  const auto found = gpu::resources_of({KernelSource{.threads = 256}}, {{CachedKernel{file, "k"}}}, *target.gpu);
  ensure(!found[0] || (found[0]->registers >= 0 && found[0]->spills >= 0), "a count is negative");
}

void read_make_rule(const Path& file) {
  for (const std::string& name : prerequisites(read_file(file)))
    ensure(!name.empty() && name.find('\0') == std::string::npos, "a prerequisite is no file's name");
}

}  // namespace

std::vector<Reader> internal_readers() {
  const std::string nested_arrays(50000, '\x91');
  return {{"program", "program", {recorded_program()}, read_program},
          {"code-object",
           "kernels",
           {code_object_with(kernel_metadata()), code_object_with(nested_arrays)},
           read_code_object},
          {"make-rule", "headers", {"recipe: /a/recipe.cpp my\\ work/b.h \\\n  c\\#1.h $$d.h\n"}, read_make_rule}};
}

}  // namespace scoria::fuzz
