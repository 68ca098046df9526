// What users write: job files, configs, suites, recipes and command lines. Also what a machine says of itself.
#include <cstdlib>

#include "base/text.h"
#include "fleet/amd.h"
#include "fleet/visibility.h"
#include "fuzz/readers.h"
#include "interop/milabench/suite.h"
#include "interop/paddlerec/config.h"
#include "interop/torchtitan/job.h"
#include "tools/doctor/checks.h"
#include "tools/jobs/job.h"
#include "tools/research/source.h"
#include "tools/validate/suite.h"

namespace scoria::fuzz {
namespace {

void read_overrides(const Path& file) {
  std::vector<std::string> words = split(read_file(file), ' ');
  const torchtitan::Job job({Path(SCORIA_SOURCE_DIR) / "suites/debug.job.toml", torchtitan::take_overrides(words)}, 4);
  for (const std::string& word : words) parse_duration(word);
}

void read_recipe(const Path& file) {
  const std::string text = read_file(file);
  research::code_size(text);
  research::without_defaults(text);
  for (const bool is_small : {false, true}) research::with_default(text, "depth", "3", is_small);
}

void read_ctest_listing(const Path& file) {
  const Path ctest = file.parent_path() / "ctest";
  write_file(ctest, "#!/bin/sh\nexec cat listing\n", false);
  std::filesystem::permissions(ctest, std::filesystem::perms::owner_all);
  write_file(file.parent_path() / "CTestTestfile.cmake", "", false);
  write_file(file.parent_path() / "CMakeCache.txt", "CMAKE_CTEST_COMMAND:INTERNAL=" + ctest.string(), false);
  jobs::read_jobs(file.parent_path());
}

// Form feeds part the input among these files, and then the masks.
void read_system(const Path& file) {
  const Path root = file.parent_path() / "../machine", node = "sys/class/kfd/kfd/topology/nodes/1",
             card = "sys/bus/pci/devices/0000:10:00.0";
  const std::vector<Path> files{node / "properties",
                                node / "mem_banks/0/properties",
                                node / "io_links/0/properties",
                                card / "local_cpulist",
                                card / "ras/umc_err_count",
                                card / "ras/gpu_vram_bad_pages",
                                card / "current_link_speed",
                                card / "hwmon/hwmon0/temp1_input",
                                "proc/self/cgroup",
                                "sys/fs/cgroup/cpu.max",
                                "proc/meminfo",
                                "kernel.log"};
  std::vector<std::string> parts = split(read_file(file), '\f');
  parts.resize(files.size() + 2);
  const auto put = [&](const Path& name, const std::string& text) {
    make_directories((root / name).parent_path());
    write_file(root / name, text, false);
  };
  for (size_t i = 0; i < files.size(); ++i) put(files[i], parts[i]);
  for (const auto& [name, text] : {std::pair{"vendor", "0x1002"}, {"class", "0x038000"}}) put(card / name, text);
  put(node / "gpu_id", "7");
  ::setenv("SCORIA_SYSROOT", root.lexically_normal().c_str(), 1);
  ::setenv("ROCR_VISIBLE_DEVICES", parts[files.size()].c_str(), 1);
  ::setenv("HIP_VISIBLE_DEVICES", parts[files.size() + 1].c_str(), 1);
  Examination examination;
  const std::vector<Gpu> gpus = read_amd_gpus(examination.machine);
  for (const Gpu& gpu : gpus) amd_readings(gpu);
  add_visible(examination.machine, gpus);
  for (const Gpu& gpu : gpus) examination.subjects.push_back({gpu, "hip:0"});
  check_host(examination, {.kernel_log = root / "kernel.log"});
  usable_cpus(root);
  available_memory(root);
}

}  // namespace

std::vector<Reader> settings_readers() {
  const auto config_of = [](const Path& model) {
    return project_file("tests/interop/torchtitan" / model / "config.json");
  };
  return {
      {"job-file", "job.toml",
       with_published({project_file("suites/debug.job.toml"),
                       "[model]\nname = 'qwen3'\nflavor = '0.6B'\nconverters = "
                       "['float8']\n[parallelism]\ntensor_parallel_degree = 2\n"
                       "pipeline_parallel_degree = 2\npipeline_parallel_schedule = "
                       "'Interleaved1F1B'\n[activation_checkpoint]\nmode = "
                       "'selective'\n"},
                      "torchtitan", ".toml"),
       [](const Path& file) { torchtitan::Job({file, {}}, std::nullopt).config.description(); }},
      {"overrides",
       "words",
       {"--parallelism.pipeline_parallel_degree 2 --parallelism.context_parallel_degree=2 --checkpoint.enable "
        "--model.n_layers 6 --training.local_batch_size 8 --parallelism.pipeline_parallel_split_points layers.2 1.5h"},
       read_overrides},
      {"model-config",
       "config.json",
       {R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 300, "rms_norm_eps": 1e-5, "rope_theta": 1e4,
"tie_word_embeddings": true, "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
"high_freq_factor": 4, "original_max_position_embeddings": 8192}})",
        config_of("families/gemma3"), config_of("families/gpt2"), config_of("families/qwen2"),
        config_of("mixtures/deepseek_v3"), config_of("mixtures/gpt_oss"), config_of("mixtures/llama4")},
       [](const Path& file) { huggingface::architecture_in(file).hypers(); }},
      {"schedule", "schedule.csv", with_published({project_file("suites/schedule.csv")}, "torchtitan", ".csv"),
       [](const Path& file) { simulate(parse_schedule(read_file(file)), 4, 8); }},
      {"rec-config", "config.yaml",
       with_published({fixture_file("table/config.yaml"),
                       "a: &a {epochs: 3}\nrunner:\n  <<: *a\n  model: dnn\n  use_gpu: yes\nhyper_parameters: "
                       "{fc_sizes: [1, 2]}\n"},
                      "paddlerec", ".yaml"),
       [](const Path& file) {
         paddlerec::Config(file, {}).check_keys({{"fc_sizes", "text"}, {"sparse_feature_dim", "int"}}, "adam", true);
       }},
      {"jobs-file", "jobs.toml", {project_file("examples/jobs.toml")}, [](const Path& file) { jobs::read_jobs(file); }},
      {"ctest",
       "listing",
       {R"({"tests": [{"name": "a", "properties": [{"name": "TIMEOUT", "value": 5}, {"name": "FIXTURES_SETUP", "value": ["f"]}]},
{"name": "b", "properties": [{"name": "DEPENDS", "value": ["a"]}, {"name": "RUN_SERIAL", "value": true},
{"name": "RESOURCE_GROUPS", "value": [{"requirements": [{".type": "gpus", "slots": 1}]}]}]}]})"},
       read_ctest_listing},
      {"bench-suite", "suite.yaml",
       with_published(
           {"'*': {max_duration: 60}\n_base:\n  tags: [a]\n  voir: {options: {stop: 5, skip: 1}}\none:\n  inherits: "
            "_base\n  definition: matmul\n"
            "  argv: {--precision: bf16, --set: [side=4]}\n  tiny: {weight: 2}\ntwo:\n  command: [sh, -c, x]\n  "
            "rate_pattern: '([0-9.]+) it/s'\n"
            "  plan: {method: njobs, n: 1}\n  env: {A: b}\n"},
           "milabench", ".yaml"),
       [](const Path& file) {
         for (const bool is_tiny : {true, false}) milabench::choose_benches(file, {}, is_tiny);
       }},
      {"validate-suite",
       "suite.toml",
       {project_file("suites/h100.toml"), project_file("suites/layouts.toml")},
       [](const Path& file) { validate::read_suite({.suite = file}); }},
      {"recipe",
       "train.cpp",
       {"const Hyper<int> depth{\"depth\", sized(2, 8), {1, 1'000}};  // A\n/* B */ auto c = R\"x(\")x\" + "
        "'\\'';\n#define D \\\n 1.e-3f\n"},
       read_recipe},
      {"system",
       "parts",
       {"simd_count 416\nsimd_per_cu 4\ngfx_target_version 90010\nvendor_id 4098\ndevice_id 29711\nlocation_id "
        "4096\ndomain 0\n"
        "drm_render_minor 128\nunique_id 77\nhive_id 1\n\fheap_type 1\nsize_in_bytes 68719476736\n\ftype 11\nnode_to "
        "0\nweight 15\n\f0-3,8\n"
        "\fue: 0\nce: 2\n\f0x1 : 0x1000 : R\n\f16.0 GT/s PCIe\n\f42000\n\f0::/\n\f200000 100000\n\fMemAvailable: 1000 "
        "kB\n"
        "\f[1.5] amdgpu 0000:10:00.0: ring gfx timeout\n\f0,GPU-4d\f0"},
       read_system}};
}

}  // namespace scoria::fuzz
