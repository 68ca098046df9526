#include "base/console.h"
#include "base/environment.h"
#include "base/text.h"
#include "data/corpus.h"
#include "engine/compiler/plan.h"
#include "engine/device/cpu/simd.h"
#include "fleet/messages.h"
#include "fleet/process.h"
#include "tools/kit/commands.h"
#include "tools/kit/manifest.h"

namespace scoria::kit {
namespace {

// autoresearch's own on a server's GPU, that of its port to Radeons on a smaller one, and on a CPU the one of depth 4
// in docs/measurements.md.
GptShape published_shape(const std::string& name) {
  if (name == "cpu") return {4, 512, 8, 4096};
  const std::string_view family = gpu::target_named(name).gpu->family.name;
  const bool is_of_server = family == "cdna" || family == "gfx125" || name == "sm_80" || name == "sm_90" ||
                            name == "sm_100" || name == "sm_103";
  return is_of_server ? GptShape{8, 2048, 128, 1 << 19} : GptShape{6, 2048, 16, 1 << 19};
}

GptShape shape_for(const MakeOptions& options) {
  const GptShape usual = published_shape(options.target);
  return {options.depth.value_or(usual.depth), options.seq_len.value_or(usual.seq_len),
          options.batch_size.value_or(usual.batch_size), options.total_batch_size.value_or(usual.total_batch_size)};
}

// Gives its output. Its error becomes ours.
std::string call(const Words& arguments, const std::string& isa = "") {
  const ProcessResult result = run_process({Words{program_path()} + arguments, {{"SCORIA_CPU_ISA", isa}}}, INFINITY);
  if (result.succeeded()) return result.output;
  const std::string error(trimmed(error_in(result.errors)));
  if (error.empty()) fail("scoria {} {}", arguments[0], result.ending());
  throw Error(result.exit_code == 2 ? ExitStatus::bad_input : ExitStatus::failed, error);
}

// The arguments of `bench workload`, once for each distinct one.
std::set<Words> tiny_workloads() {
  std::set<Words> workloads;
  const Json listed = parse_json(call({"bench", "run", "--list", "--size", "tiny", "--device", "cpu", "--json"}));
  for (const Json& bench : listed.at("benches")) {
    if (bench.at("definition") != "collectives")
      workloads.insert(Words{bench.at("definition").get<std::string>()} + bench.at("argv").get<Words>());
  }
  return workloads;
}

// `device` has further flags for planning.
void add_kernels(const MakeOptions& options, const GptShape& shape, const Words& device, const std::string& isa) {
  const Words to_bundle = Words{"--bundle", options.out} + device, target{"--target", options.target};
  // First, since a job file is the likeliest to be refused.
  if (!options.job.empty()) call(Words{"plan", options.job, "--ngpu", "1"} + target + to_bundle, isa);
  call(Words{"plan", "--vocab-size", std::to_string(shape.vocab_size)} + shape.flags() + target + to_bundle, isa);
  if (options.has_rec) call(Words{"rec", "plan"} + target + to_bundle, isa);
  for (const Words& workload : options.has_bench ? tiny_workloads() : std::set<Words>())
    call(Words{"bench", "workload"} + workload + Words{"--size", "tiny", "--plan", options.target} + to_bundle, isa);
}

}  // namespace

void make(const MakeOptions& options) {
  namespace fs = std::filesystem;
  Manifest manifest{options.target, release_commit(), shape_for(options)};
  if (!options.job.empty() && !lower_case(options.job).ends_with(".toml"))
    refuse("--job {}: expected a job file, whose name ends in .toml", options.job);
  const TemporaryDirectory starter(scoria_home() / "work");
  if (options.data.empty()) call({"prepare", "--starter", "--out", starter.path()});
  const Corpus corpus(options.data.empty() ? starter.path() : Path(options.data));
  manifest.shape.vocab_size = corpus.tokenizer().vocab_size();

  note("compiling the kernels for {}; the first time, that takes minutes", options.target);
  if (!manifest.is_for_cpu()) add_kernels(options, manifest.shape, {}, "");
  for (const cpu::Isa& isa : manifest.is_for_cpu() ? cpu::supported_isas() : std::vector<cpu::Isa>()) {
    if (isa.name.ends_with("-emulated")) continue;
    manifest.isas.push_back(isa.name);
    for (const int threads : kThreadCounts)
      add_kernels(options, manifest.shape, {"--threads", std::to_string(threads)}, isa.name);
  }

  const Path share = Path(options.out) / "share/scoria", script = Path(options.out) / "run";
  make_directories(share / kCorpusFolder);
  write_file(corpus_file(share / kCorpusFolder), read_file(corpus_file(corpus.folder())), false);
  if (!options.job.empty()) write_file(share / kJobFile, read_file(options.job), false);
  for (const auto& [name, is_there] :
       {std::pair{"job", !options.job.empty()}, {"rec", options.has_rec}, {"bench", options.has_bench}}) {
    if (is_there) manifest.extras.insert(name);
  }
  write_file(share / kManifestFile, to_text(manifest), false);
  write_file(script, read_file(share_directory() / "templates/kit-run.sh"), false);
  fs::permissions(script, fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec,
                  fs::perm_options::add);
}

}  // namespace scoria::kit
