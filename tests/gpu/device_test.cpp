#include "base/environment.h"
#include "base/text.h"
#include "engine/device/gpu/common_methods.h"
#include "engine/device/gpu/libraries.h"
#include "engine/device/gpu/methods.h"
#include "fleet/leases.h"
#include "support/emulation.h"
#include "support/machines.h"
#include "support/programs.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class OnAGpu : public Runs {
 protected:
  Command tiny_run(const std::string& run, const Arguments& arguments, const Environment& environment) const {
    Arguments all{"--precision", "bf16", "--eval-tokens", "128", "--total-batch-size", "256"};
    all.insert(all.end(), arguments.begin(), arguments.end());
    return with(train_command(run, tiny_gpt(all)), environment);
  }

  static Environment untuned(const std::string& gpus) {
    Environment environment = emulating(gpus);
    environment["SCORIA_GPU_METHOD"] = "0";
    return environment;
  }
};

TEST_F(OnAGpu, ATunedRunFollowsTheCpuAndRepeatsItselfThroughAStop) {
  const Environment environment = emulating("gfx1201");
  // Both must round alike: the first gradients of the GPT's scalars are pure rounding, which Adam makes a whole step.
  const Json first = result_of(tiny_run("first", {"--steps", "3"}, environment)),
             on_cpu = result_of(tiny_run("cpu", {"--steps", "3"}, {{"SCORIA_ACTIVATIONS", "bf16"}}));
  EXPECT_EQ(first["device"], "hip");
  EXPECT_NEAR(first["val_bpb"], on_cpu["val_bpb"], 0.01);
  const ProcessResult stopped =
      run_process(tiny_run("second", {"--steps", "3", "--stop-after", "1"}, environment), 300);
  EXPECT_THAT(stopped.errors, Not(HasSubstr("checking and timing")));
  const Json second = result_of(tiny_run("second", {"--resume"}, environment));
  EXPECT_EQ(second["losses"], first["losses"]);
  EXPECT_EQ(tensors_in(checkpoint("second")), tensors_in(checkpoint("first")));
  // What a GPU has trained opens on a CPU, and gives the same there.
  EXPECT_NEAR(result_of(scoria_command({"eval", folder_ / "first"}))["val_bpb"], first["val_bpb"], 1e-3);
  const Command sample =
      scoria_command({"sample", folder_ / "first", "--prompt", "The", "--tokens", "2", "--temperature", "0"});
  EXPECT_EQ(result_of(with(sample, untuned("gfx1201")))["ids"], result_of(sample)["ids"]);
}

TEST(Ranks, TakeTheFirstOnesMethodUnlessAnotherHasSeenOneFail) {
  const std::vector<gpu::OwnMethods> by_rank{{{"a", {"x"}}, {"b", {"x"}}},
                                             {{"a", {"y"}}, {"b", {"y", true}}, {"c", {"z"}}}};
  EXPECT_EQ(gpu::common_methods(by_rank), (std::map<std::string, std::string>{{"a", "x"}, {"b", "y"}, {"c", "z"}}));
}

TEST_F(OnAGpu, AStepIsGraphsAndOneWait) {
  Environment environment = untuned("gfx1201");
  environment["EMULATED_GPU_LOG"] = folder_ / "log";
  result_of(tiny_run("run", {"--steps", "6"}, environment));
  // Two micro-batches and the update. The third step is timed for the report.
  const std::string step = "graph\ngraph\ngraph\nwait\n";
  EXPECT_THAT(read_file(folder_ / "log"), HasSubstr(step + step + step));
}

TEST_F(OnAGpu, TheMicroBatchShrinksToFitUnlessItIsGiven) {
  const Arguments arguments{
      "train", "--data", folder_ / "data", "--steps",         "1",          "--stop-after", "0", "--seq-len",
      "512",   "--set",  "depth=2",        "aspect_ratio=32", "head_dim=32"};
  const auto run_with = [&](const Arguments& more) {
    Command command = with(scoria_command(arguments), untuned("sm_80,megabytes=416"));
    command.arguments.insert(command.arguments.end(), more.begin(), more.end());
    return run_process(command, 300);
  };
  const ProcessResult shrunk = run_with({"--out", folder_ / "shrunk"}),
                      refused = run_with({"--out", folder_ / "refused", "--batch-size", "128"});
  EXPECT_THAT(shrunk.errors, testing::ContainsRegex("a micro-batch has (8|16) rows, not 128"));
  EXPECT_TRUE(shrunk.succeeded());
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.errors, HasSubstr("but 32.0 MB is available"));
}

// With no compiler it only lists the GPUs, which saves building kernels for each.
Json doctor(Environment environment) {
  environment["SCORIA_CXX"] = "/bin/false";
  return Json::parse(run_process(with(scoria_command({"doctor", "--json"}), environment), 60).output);
}

TEST(ChoosingAGpu, AutoTakesTheBestDiscreteOne) {
  const auto chosen = [](const std::string& gpus) {
    const Json result = doctor(emulating(gpus));
    return result["gpus"][result["default_gpu"].get<int>()]["device"].get<std::string>();
  };
  EXPECT_EQ(chosen("gfx1103,integrated,megabytes=32768 gfx1032"), "hip:1");
  EXPECT_EQ(chosen("gfx1151,integrated"), "hip:0");
  EXPECT_EQ(chosen("gfx1030,megabytes=16384 gfx1201,megabytes=8192 gfx1200"), "hip:1");
  EXPECT_EQ(chosen("gfx1100 sm_80 sm_120,megabytes=32768"), "cuda:1");
}

TEST(ChoosingAGpu, AutoPrefersAFreeOneAndTakesNoneInQuarantine) {
  const TemporaryDirectory locks;
  ::setenv("SCORIA_LOCK_DIR", locks.path().c_str(), 1);
  const gpu::GpuInfo best = emulated_gpu("gfx1201");
  const auto chosen = [] { return gpu_named("auto").value().address; };
  ASSERT_EQ(chosen(), best.address);
  std::string twin;
  {
    const Slots slots(Machine{.gpus = {{.key = best.address, .arch = "gfx1201", .index = 0}}}, std::nullopt);
    const std::optional<Lease> lease = Leases(slots).try_take({slots.numbers(), 1, "a job"});
    EXPECT_NE(twin = chosen(), best.address);
    set_quarantine(twin, "it miscounts");
    EXPECT_EQ(chosen(), best.address);
  }
  set_quarantine(best.address, "it hangs");
  EXPECT_THAT(error_of(chosen), AllOf(HasSubstr("is in quarantine"), HasSubstr("it hangs")));
  EXPECT_EQ(gpu_named(best.name()).value().address, best.address);
}

class UnusableGpu : public testing::Test {
 protected:
  UnusableGpu() {
    make_directories(root_ / "sys/bus/pci/devices/0000:03:00.0");
    make_directories(root_ / "dev");
    write_file(root_ / "sys/bus/pci/devices/0000:03:00.0/vendor", "0x1002\n", false);
    write_file(root_ / "sys/bus/pci/devices/0000:03:00.0/class", "0x030000\n", false);
  }

  ProcessResult plan(const Arguments& more, Environment environment) const {
    Arguments arguments{"plan", "--set", "depth=1"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    environment["SCORIA_SYSROOT"] = root_.path();
    return run_process(with(scoria_command(arguments), environment), 60);
  }

  TemporaryDirectory root_;
};

TEST_F(UnusableGpu, IsAnErrorThatNamesTheCauseAndTheWayOn) {
  const auto expect_refusal = [&](Arguments arguments) {
    const ProcessResult result =
        run_process(with(scoria_command(std::move(arguments)), {{"SCORIA_SYSROOT", root_.path()}}), 60);
    EXPECT_EQ(result.exit_code, 2);
    EXPECT_THAT(result.errors, AllOf(HasSubstr("--device cpu"), HasSubstr("GPU")));
    return result.errors;
  };
  EXPECT_THAT(expect_refusal({"train", "--steps", "1", "--out", root_ / "run"}),
              HasSubstr("an AMD GPU is present but cannot be used: the HIP runtime (libamdhip64) was not found"));
  EXPECT_FALSE(std::filesystem::exists(root_ / "run"));
  expect_refusal({"train", "--ngpu", "2", "--out", root_ / "run"});
  expect_refusal({"rec", "train", "-o", "runner.model_save_path=" + (root_ / "rec").string()});
  expect_refusal({"bench", "workload", "matmul"});
  EXPECT_THAT(plan({}, emulating("")).errors, HasSubstr("finds no GPU that it supports; /dev/kfd is missing"));
  write_file(root_ / "dev/kfd", "", false);
  EXPECT_THAT(plan({}, emulating("gfx1201", "old-runtime")).errors,
              HasSubstr("is HIP 6.1.40091, but 6.3 or newer is needed"));
  EXPECT_THAT(plan({}, emulating("gfx1201", "no-start")).errors, HasSubstr("cannot start: initialization error"));
  EXPECT_THAT(plan({}, {{"ROCR_VISIBLE_DEVICES", ""}}).errors, HasSubstr("ROCR_VISIBLE_DEVICES is ''"));
  EXPECT_THAT(plan({}, {{"HSA_OVERRIDE_GFX_VERSION", ""}}).errors, HasSubstr("HSA_OVERRIDE_GFX_VERSION is ''"));
  EXPECT_THAT(plan({"--device", "cpu"}, {}).errors, Not(HasSubstr("GPU")));
  EXPECT_EQ(doctor({{"SCORIA_SYSROOT", root_.path()}})["ok"], false);
}

TEST_F(UnusableGpu, IsPassedOverOnlyWhenThatWasAskedFor) {
  const ProcessResult any = plan({"--device", "any"}, {});
  EXPECT_TRUE(any.succeeded());
  EXPECT_THAT(any.errors, AllOf(HasSubstr("(libamdhip64) was not found"), HasSubstr("Using the CPU instead")));
  EXPECT_THAT(run_scoria({"plan", "--device", "any"}).errors, HasSubstr("no AMD or NVIDIA GPU was found"));
  const ProcessResult on_cores = run_process(
      with(scoria_command({"jobs", "exec", "--device", "cpu", "--", scoria_command({}).arguments[0], "plan"}),
           {{"SCORIA_SYSROOT", root_.path()}}),
      60);
  EXPECT_TRUE(on_cores.succeeded()) << on_cores.errors;
}

TEST_F(UnusableGpu, ThatIsIntegratedOnlyDrawsAWarning) {
  write_file(root_ / "sys/bus/pci/devices/0000:03:00.0/device", "0x164e\n", false);
  const ProcessResult result = plan({}, {});
  EXPECT_TRUE(result.succeeded());
  EXPECT_THAT(result.errors, HasSubstr("Using the CPU instead"));
}

TEST_F(UnusableGpu, IsNotReplacedByAnIntegratedOne) {
  const ProcessResult result = plan({}, emulating("gfx1103,integrated"));
  EXPECT_EQ(result.exit_code, 2);
  EXPECT_THAT(result.errors, AllOf(HasSubstr("lists only the integrated one"), HasSubstr("--device hip:0")));
  EXPECT_EQ(run_process(with(scoria_command({"plan"}), emulating("sm_61")), 60).exit_code, 2);
}

TEST_F(UnusableGpu, DoesNotHideAUsableOneAfterIt) {
  EXPECT_THAT(plan({"--device", "cuda:2"}, emulating("sm_61 sm_80")).errors, HasSubstr("only cuda:1 (Emulated sm_80)"));
  EXPECT_THAT(plan({"--target", "gfx803"}, {}).errors, HasSubstr("before gfx900 are not supported"));
}

TEST_F(UnusableGpu, IsRefusedWhenNamed) {
  for (const auto& [device, cause] : {std::pair{"hip:2", "only hip:0 (Emulated gfx1201)"},
                                      {"hip:x", "no such GPU"},
                                      {"cuda:0", "sm_70"},
                                      {"tpu", "expected auto"}}) {
    const ProcessResult result = plan({"--device", device}, emulating("gfx1201 sm_61"));
    EXPECT_EQ(result.exit_code, 2);
    EXPECT_THAT(result.errors, HasSubstr(cause));
  }
}

TEST(Libraries, AreFoundInRocmsWheelsAndUnderANewerName) {
  const TemporaryDirectory environment;
  const Path packages = environment / "an [odd] env/lib/python3.13/site-packages",
             core = packages / "_rocm_sdk_core/lib", more = packages / "_rocm_sdk_libraries_gfx120X_all/lib";
  for (const Path& file : {core / "libamdhip64.so.6", core / "libamdhip64.so.10", core / "libamdhip64.so.10.0.1",
                           more / "librocblas.so.5", more / "libhipblaslt.so"}) {
    make_directories(file.parent_path());
    write_file(file, "", false);
  }
  const std::string hidden = environment_variable("SCORIA_GPU_LIBRARIES").value();
  ::unsetenv("SCORIA_GPU_LIBRARIES");
  ::setenv("VIRTUAL_ENV", (environment / "an [odd] env").c_str(), 1);
  std::vector<Path> folders = gpu::library_folders();
  ::setenv("SCORIA_GPU_LIBRARIES", hidden.c_str(), 1);
  std::erase_if(folders, [&](const Path& folder) { return !folder.string().starts_with(environment.path().string()); });
  EXPECT_EQ(gpu::find_library("libamdhip64", 6, folders), core / "libamdhip64.so.10");
  EXPECT_EQ(gpu::find_library("librocblas", 4, folders), more / "librocblas.so.5");
  EXPECT_EQ(gpu::find_library("librocblas", 6, folders), std::nullopt);
  EXPECT_EQ(gpu::find_library("libhipblaslt", 0, folders), more / "libhipblaslt.so");
}

TEST(Libraries, TheToolkitsStubDoesNotHideTheDriver) {
  const TemporaryDirectory toolkit;
  for (const char* file : {"copied/libcuda.so", "stubs/libcuda.so.1", "stubs/libcublasLt.so"})
    put(toolkit / file, "a stub");
  Environment environment = emulating("sm_80");
  environment["SCORIA_GPU_LIBRARIES"].insert(0, fmt::format("{0}/copied:{0}/stubs/:", toolkit.path().string()));
  const std::string told = run_process(with(scoria_command({"probe", "libraries", "cuda:0"}), environment), 60).output;
  EXPECT_THAT(told, AllOf(HasSubstr("Emulated sm_80"), HasSubstr("cuBLASLt: libemulated_gpu.so")));
  EXPECT_THAT(run_process(with(scoria_command({"plan", "--device", "cuda"}), emulating("sm_80", "stub")), 60).errors,
              HasSubstr("is the toolkit's stub"));
}

TEST_F(OnAGpu, TheDriverCompilesEachModuleOnceThoughTheHomeIsReadOnly) {
  Environment environment = emulating("sm_80", "jit");
  environment.insert({{"HOME", "/proc/nobody"},
                      {"CUDA_CACHE_PATH", ""},
                      {"EMULATED_GPU_LOG", folder_ / "log"},
                      {"SCORIA_HOME", folder_ / "home"}});
  const auto compiled = [&] {
    write_file(folder_ / "log", "", false);
    EXPECT_TRUE(
        run_process(with(scoria_command({"check", "cuda:0", "embedding-gradient"}), environment), 300).succeeded());
    return std::ranges::count(split(read_file(folder_ / "log"), '\n'), "jit");
  };
  EXPECT_GT(compiled(), 0);
  EXPECT_EQ(compiled(), 0);
}

TEST_F(OnAGpu, MfuIsOfThePublishedPeakOfTheCardAtHand) {
  Environment environment = untuned("sm_90,units=114");
  environment["EMULATED_GPU_NAME"] = "NVIDIA H100 PCIe";
  const Json result = result_of(tiny_run("run", {"--steps", "1"}, environment));
  EXPECT_EQ(result["peak_source"], "H100 PCIe");
  EXPECT_DOUBLE_EQ(result["mfu_percent"],
                   100 * result["tokens_per_second"].get<double>() * result["flops_per_token"].get<double>() / 756e12);
}

TEST(Cards, AreToldByNameThenByComputeUnits) {
  const auto teraflops = [](const char* target, const char* product, int units) {
    return gpu::card_of(target, product, units).value_or(gpu::Card()).bf16_flops / 1e12;
  };
  EXPECT_EQ(teraflops("sm_90", "NVIDIA H100 80GB HBM3", 132), 989);
  EXPECT_EQ(teraflops("sm_90", "NVIDIA H100 NVL", 132), 835);
  EXPECT_EQ(teraflops("sm_90", "NVIDIA GH200 480GB", 132), 989);
  EXPECT_EQ(teraflops("sm_90", "NVIDIA H20", 78), 148);
  EXPECT_DOUBLE_EQ(teraflops("sm_90", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16), 989.0 * 16 / 132);
  EXPECT_EQ(teraflops("gfx90a", "AMD Instinct MI250X / MI250", 104), 181);
  EXPECT_EQ(teraflops("gfx1201", "AMD Radeon Graphics", 56), 145);
  EXPECT_EQ(teraflops("gfx1201", "AMD Radeon RX 9070 XT", 64), 195);
  EXPECT_EQ(teraflops("gfx942", "AMD Instinct MI308X", 80), 0);
  // HIP gives half of them.
  EXPECT_EQ(emulated_gpu("gfx1201").compute_units, 4);
}

TEST(EmulatedStream, RunsLateSoThatAMissingWaitShows) {
  gpu::Stream stream(emulated_gpu("gfx1201"));
  const gpu::Owned memory = stream.allocate(sizeof(int));
  int sent = 7, received = 0;
  stream.upload(memory.get(), &sent, sizeof(sent));
  sent = 8;
  stream.download(&received, memory.get(), sizeof(received));
  EXPECT_EQ(received, 0);
  stream.wait();
  EXPECT_EQ(received, 7);
  EXPECT_THAT(error_of([&] { stream.upload(&received, &sent, sizeof(sent)); }), HasSubstr("invalid argument"));
  EXPECT_THAT(error_of([&] { stream.allocate(int64_t{1} << 40); }), HasSubstr("out of memory"));
}

// Only the last workgroup runs, and only the last row's memory is ever touched.
TEST(LargeTensors, OffsetsPassTwoToThe32) {
  constexpr int64_t kRows = (1 << 19) + 256, kWidth = 8192, kDepth = 8;
  const Program program = record_main(
      [] {
        const Tensor y = linear(input("x", {kRows, kDepth}, DType::bf16), input("w", {kWidth, kDepth}, DType::bf16));
        output("doubled", (2 * y).to(DType::bf16));
        output("sums", input("wide", {kRows, kWidth}, DType::bf16).sum(1));
      },
      DType::bf16);
  gpu::Stream stream(emulated_gpu("gfx1201"));
  const Plan plan = compile(program, stream.target());
  const FunctionPlan& main = plan.functions.at("main");
  const gpu::Owned arena = stream.allocate(plan.arena_bytes), table = stream.allocate(1024);
  const auto last = [&](const Slot& slot, int64_t bytes) {
    return static_cast<char*>(arena.get()) + slot.offset + slot.bytes() - bytes;
  };
  const std::vector<uint16_t> ones(kWidth, to_bf16(1));
  for (const char* name : {"x", "w", "wide"})
    stream.upload(last(main.inputs.at(name), 2 * kWidth), ones.data(), 2 * kWidth);
  for (const Launch& launch : main.launches) {
    const auto* generated = std::get_if<GeneratedOp>(&launch.op);
    const gpu::Method method = generated != nullptr ? gpu::Method{.kernels = {plan.kernels[generated->kernel]}}
                                                    : gpu::methods_for(launch, stream.target(), {})[0];
    const std::vector<int64_t> entries = gpu::table_of(launch);
    stream.upload(table.get(), entries.data(), std::ssize(entries) * 8);
    gpu::bind_method(stream, launch, method, arena.get(), table.get(), /*sampling=*/1 << 30)();
  }
  uint16_t doubled = 0;
  float sum = 0;
  stream.download(&doubled, last(main.outputs.at("doubled"), 2), 2);
  stream.download(&sum, last(main.outputs.at("sums"), 4), 4);
  stream.wait();
  EXPECT_EQ(from_bf16(doubled), 2 * kDepth);
  EXPECT_EQ(sum, kWidth);
}

}  // namespace
}  // namespace scoria
