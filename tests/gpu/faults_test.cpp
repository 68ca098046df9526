// Faults that are planted in the kernels or injected into the libraries must be found, and survived where they can be.
#include "engine/compiler/kernel_cache.h"
#include "engine/compiler/toolchain.h"
#include "engine/device/gpu/verdicts.h"
#include "gpu/planted_fault.h"
#include "support/emulation.h"
#include "support/machines.h"
#include "support/programs.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

// One matmul with an epilogue, one without, and their gradients: few kernels, so that each test can start with no
// cache.
constexpr const char* kSmallRecipe = R"(
#include <scoria/recipe.h>
using namespace scoria;
Tensor forward(Scope s, Tensor tokens, int vocab) {
  return linear(s / "head", relu(linear(s / "up", embedding(s / "table", tokens, vocab, 136), 40)), vocab);
}
void update(Params params, Clock) {
  for (const Param p : params.rest()) p.assign(p.value() - p.grad());
}
SCORIA_RECIPE(forward, update);
)";

class Faults : public Runs {
 protected:
  Faults() { write_file(folder_ / "small.cpp", kSmallRecipe, false); }

  Environment faulty(const std::string& gpus, const std::string& faults = "") const {
    Environment environment = emulating(gpus, faults);
    environment["SCORIA_GPU_STRICT"] = "0";
    environment["SCORIA_HOME"] = folder_ / "home";
    return environment;
  }

  Environment planted(const std::string& header, const std::string& from, const std::string& to) const {
    Environment environment = faulty("gfx1201");
    environment["EMULATED_GPU_HEADERS"] = headers_with_fault(folder_.path(), header, from, to);
    return environment;
  }

  Command small_run(const std::string& run, const Environment& environment) const {
    return with(train_command(run, {folder_ / "small.cpp", "--steps", "3", "--precision", "bf16", "--seq-len", "33",
                                    "--eval-tokens", "132", "--total-batch-size", "132"}),
                environment);
  }

  // Gives what was reported.
  Json expect_training_goes_on(const Environment& environment) const {
    Json result = result_of(small_run("gpu", environment));
    const Json on_cpu = result_of(small_run("cpu", {}));
    EXPECT_NE(result["device"], "cpu");
    for (int step = 0; step < 3; ++step) EXPECT_NEAR(result["losses"][step], on_cpu["losses"][step], 2e-3);
    return result;
  }

  std::string failed_self_test(const Environment& environment) const {
    const ProcessResult result =
        run_process(with(scoria_command({"doctor", "--self-test", "--only", "matmul-bf16"}), environment), 300);
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(result.output, HasSubstr("| matmul-bf16 | failed |"));
    return read_file(folder_ / "home/self-test.md");
  }

  static std::vector<std::string> list(const Json& result, const char* key) { return result.at(key); }
};

TEST_F(Faults, ALayoutErrorIsCaught) {
  const Environment environment = planted("amd/amd.h", "return group * Rows + r;", "return (1 - group) * Rows + r;");
  EXPECT_THAT(failed_self_test(environment), HasSubstr("y of ragged tiles is off by"));
  const Json result = expect_training_goes_on(environment);
  EXPECT_THAT(list(result, "problems"),
              Contains(AllOf(HasSubstr("tile 32x32x64 is dropped"), HasSubstr("of its results are wrong"))));
  EXPECT_THAT(list(result, "methods"), Not(Contains(HasSubstr("tile"))));
}

TEST_F(Faults, ARemovedBarrierIsCaught) {
  const Environment environment =
      planted("common/main_loops.h", "next_b.deliver(stage.b);\n      barrier();", "next_b.deliver(stage.b);");
  EXPECT_THAT(failed_self_test(environment), HasSubstr("is off by inf"));
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"), Contains(HasSubstr("of its results are wrong")));
}

TEST_F(Faults, AWriteOutOfBoundsIsCaught) {
  const Environment environment =
      planted("common/matmul.h", "!P.a.ragged_lines || i < rows", "!P.a.ragged_lines || i <= rows");
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"),
              Contains(HasSubstr("it writes outside its results")));
}

TEST_F(Faults, AWriteFarOutOfBoundsEndsOnlyTheTrial) {
  const Environment environment = planted("common/scatter_add.h", "call.operand<Key>(S.scratch)[first + i] = keys[i];",
                                          "call.operand<Key>(S.scratch)[first + i + 1000000] = keys[i];");
  const Json result = expect_training_goes_on(environment);
  EXPECT_THAT(list(result, "problems"), Contains(HasSubstr("sorted is dropped for scatter_add")));
  EXPECT_THAT(list(result, "problems"), Contains(HasSubstr("only the plain kernel")));
}

TEST_F(Faults, AWrongAndACrashingLibraryAreDropped) {
  Environment environment = faulty("gfx942", "hipblaslt-wrong rocblas-crash");
  const Json result = expect_training_goes_on(environment);
  EXPECT_THAT(list(result, "problems"),
              Contains(AllOf(HasSubstr("hipBLASLt 1 is dropped"), HasSubstr("results are wrong"))));
  EXPECT_THAT(list(result, "problems"),
              Contains(AllOf(HasSubstr("rocBLAS 1 is dropped"), HasSubstr("ended by signal"))));
  EXPECT_THAT(list(result, "methods"), Not(Contains(HasSubstr("BLAS"))));
  // The verdicts are remembered, and repeated.
  EXPECT_THAT(run_process(with(scoria_command({"doctor"}), environment), 300).output,
              HasSubstr("warning kernel_dropped: the self-check on hip:0"));
  environment["SCORIA_GPU_STRICT"] = "1";
  const ProcessResult strict = run_process(small_run("strict", environment), 300);
  EXPECT_EQ(strict.exit_code, 1);
  EXPECT_THAT(strict.errors, AllOf(HasSubstr("is dropped"), Not(HasSubstr("checking and timing"))));
}

TEST_F(Faults, AnEpilogueHidesNoWrongProduct) {
  const gpu::GpuInfo info = emulated_gpu("gfx1201");
  ::setenv("EMULATED_GPU_FAULTS", "hipblaslt-negatives", 1);
  ::setenv("SCORIA_HOME", (folder_ / "home").c_str(), 1);
  const Program program = record_main(
      [] { output("y", relu(linear(input("x", {32, 64}, DType::bf16), input("w", {32, 64}, DType::bf16)))); },
      DType::bf16);
  const std::unique_ptr<Device> device = gpu::make_device(info, {});
  const Session session(compile(program, device->target()), *device);
  EXPECT_THAT(session.facts().problems,
              AllOf(Contains(AllOf(HasSubstr("hipBLASLt 1 is dropped"), HasSubstr("with epilogue"))),
                    Not(Contains(HasSubstr("rocBLAS")))));
}

// The results that the epilogues take are right, so only the check of the epilogues themselves can tell.
TEST_F(Faults, ARowEpilogueThatTakesTheWrongRowIsDropped) {
  const gpu::GpuInfo info = emulated_gpu("gfx1201");
  ::setenv("SCORIA_HOME", (folder_ / "home").c_str(), 1);
  const Path headers = headers_with_fault(folder_.path(), "common/row_epilogue.h", "epilogue.body(row.number,",
                                          "epilogue.body(row.number ^ 1,");
  ::setenv("EMULATED_GPU_HEADERS", headers.c_str(), 1);
  const Program program = record_main(
      [] {
        const Tensor x = input("x", {1, 64, 32}, DType::bf16).to(DType::f32).detach();
        const Tensor heads = rms_norm(linear(x, input("w", {32, 32}, DType::bf16)).unflatten(-1, {2, 16}));
        const Tensor k = input("k", {1, 64, 2, 16}).detach();
        output("d_k", grad(square(attention(heads, rms_norm(k), heads)).sum(), k));
      },
      DType::bf16);
  const std::unique_ptr<Device> device = gpu::make_device(info, {});
  const Session session(compile(program, device->target()), *device);
  for (const char* operation : {"matmul nt", "attention_backward"})
    EXPECT_THAT(session.facts().problems, Contains(AllOf(HasSubstr(operation), HasSubstr("of its results are wrong"))));
  expect_compiled_as_interpreted(program, *device, device->target(), 3e-2);
}

TEST_F(Faults, ALibraryThatDoesNotRepeatItselfIsDropped) {
  EXPECT_THAT(list(expect_training_goes_on(faulty("sm_90", "cublaslt-unsteady")), "problems"),
              Contains(HasSubstr("differ between two runs")));
}

TEST_F(Faults, WithoutGraphsKernelsAreLaunchedOneByOne) {
  Environment environment = faulty("gfx1201", "no-graphs");
  environment["SCORIA_GPU_METHOD"] = "0";
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"), Contains(HasSubstr("launched one by one")));
}

TEST_F(Faults, AWrongBestGuessIsCaughtWithNoTimeForTuning) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  Environment environment = planted("amd/amd.h", "return group * Rows + r;", "return (1 - group) * Rows + r;");
  environment["SCORIA_GPU_TUNING_SECONDS"] = "0";
  const Json result = expect_training_goes_on(environment);
  EXPECT_THAT(list(result, "problems"), Contains(HasSubstr("of its results are wrong")));
  EXPECT_THAT(list(result, "methods"), Not(Contains(HasSubstr("tile"))));
}

// On the steady clock, the library takes no time and wins every plain product.
TEST_F(Faults, ATuningThatIsCutShortIsTakenUpAgain) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  Environment hurried = faulty("sm_90", "steady-clock cublaslt-slow-start");
  hurried.insert_or_assign("SCORIA_GPU_TUNING_SECONDS", "1");
  hurried.insert_or_assign("SCORIA_TIMEOUT_SCALE", "1");
  const Json first = result_of(small_run("first", hurried));
  EXPECT_EQ(first["tuning_unfinished"], true);
  EXPECT_THAT(list(first, "problems"), testing::IsEmpty());
  const auto stored = [&] { return gpu::stored_tunings(folder_ / "home/tuning"); };
  EXPECT_THAT(stored(), Contains(testing::Field(&gpu::ShapeTuning::is_final, false)));

  const Json second = result_of(small_run("second", faulty("sm_90", "steady-clock")));
  EXPECT_EQ(second["tuning_unfinished"], false);
  EXPECT_THAT(list(second, "methods"), Contains(HasSubstr("cuBLASLt")).Times(testing::Ge(3)));
  for (const gpu::ShapeTuning& tuning : stored()) {
    EXPECT_TRUE(tuning.is_final) << tuning.operation;
    EXPECT_THAT(second["methods"].get<std::vector<std::string>>(), Contains(tuning.operation + ": " + tuning.method));
    EXPECT_GT(tuning.verdicts.begin()->second.seconds + tuning.verdicts.rbegin()->second.seconds, 0)
        << tuning.operation;
  }
  Environment own = faulty("sm_90", "steady-clock");
  own["SCORIA_GPU_OWN_KERNELS"] = "1";
  const ProcessResult third = run_process(small_run("third", own), 300);
  EXPECT_THAT(third.errors, Not(HasSubstr("checking and timing")));
  EXPECT_THAT(read_file(folder_ / "third/result.json"), AllOf(HasSubstr("tile"), Not(HasSubstr("cuBLASLt"))));
}

TEST_F(Faults, InExclusiveProcessModeMethodsAreStillChecked) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  Environment environment = faulty("sm_90", "cublaslt-wrong");
  environment["EMULATED_GPU_LOCK"] = folder_ / "gpu.lock";
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"),
              Contains(AllOf(HasSubstr("cuBLASLt 1 is dropped"), HasSubstr("results are wrong"))));
  environment.insert_or_assign("EMULATED_GPU_FAULTS", "steady-clock");
  environment["SCORIA_GPU_TUNING_FOLDER"] = folder_ / "sound";
  EXPECT_THAT(list(result_of(small_run("sound", environment)), "methods"), Contains(HasSubstr("cuBLASLt")));
}

TEST_F(Faults, ALibraryThatTookTheMachineDownIsNotTriedAgain) {
  const Path boot = folder_ / "root/proc/sys/kernel/random/boot_id";
  put(boot, "first\n");
  Environment environment = faulty("gfx1201", "rocblas-hang");
  environment["SCORIA_SYSROOT"] = folder_ / "root";
  environment["EMULATED_GPU_LOG"] = folder_ / "log";
  {
    const Process hanging(small_run("hanging", environment), 300);
    ASSERT_TRUE(eventually([&] { return read_tail(folder_ / "log", 5) == "hang\n"; }));
  }
  put(boot, "second\n");
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"),
              testing::ElementsAre(HasSubstr("rocBLAS is dropped: its last trial never ended")));
}

// One product in this process, whose trials are in children that have these faults.
class LibraryTrials : public Faults {
 protected:
  LoadFacts facts_with(const std::string& faults, DType operands, const char* timeout_scale = "20") const {
    const gpu::GpuInfo info = emulated_gpu("sm_80");
    const Program program =
        record_main([&] { output("y", linear(input("x", {32, 64}, operands), input("w", {32, 64}, operands))); });
    const TemporaryDirectory tunings;
    const auto device = gpu::make_device(info, {.tuning_seconds = 3000, .tuning_folder = tunings.path()});
    const Plan plan = compile(program, device->target());
    find_or_compile(gpu::kernels_to_run(plan, device->target()), device->target(), 2);
    ::setenv("EMULATED_GPU_FAULTS", faults.c_str(), 1);
    ::setenv("SCORIA_TIMEOUT_SCALE", timeout_scale, 1);
    return Session(plan, *device).facts();
  }
};

TEST_F(LibraryTrials, AtomicsAreCaught) {
  EXPECT_THAT(facts_with("cublaslt-atomics", DType::f32).problems, Contains(HasSubstr("differ between two runs")));
}

TEST_F(LibraryTrials, ASilentDropToTf32IsCaught) {
  EXPECT_THAT(facts_with("", DType::f32).problems, testing::IsEmpty());
  EXPECT_THAT(facts_with("cublaslt-tf32", DType::f32).problems, Contains(HasSubstr("it rounds fp32 operands")));
}

TEST_F(LibraryTrials, OneThatIsOnlyFastOnEasyDataOrWarmCachesLoses) {
  EXPECT_THAT(facts_with("steady-clock", DType::bf16).methods, Contains(HasSubstr("cuBLASLt")));
  EXPECT_THAT(facts_with("steady-clock cublaslt-flatters", DType::bf16).methods, Not(Contains(HasSubstr("cuBLASLt"))));
}

TEST_F(LibraryTrials, OneThatHangsIsDropped) {
  const LoadFacts facts = facts_with("cublaslt-hang", DType::bf16, "0.05");
  EXPECT_THAT(facts.problems, Contains(AllOf(HasSubstr("cuBLASLt 1 is dropped"), HasSubstr("it hung"))));
  EXPECT_THAT(facts.methods, Contains(HasSubstr("tile")));
}

TEST_F(Faults, ALostGpuIsAnErrorAndKeepsTheCheckpoint) {
  Environment environment = faulty("gfx1201", "lost-after-150");
  environment["SCORIA_GPU_METHOD"] = "0";
  const Arguments arguments{folder_ / "small.cpp", "--steps", "200", "--total-batch-size", "128",
                            "--checkpoint-every",  "0"};
  const ProcessResult result = run_process(with(train_command("run", arguments), environment), 300);
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors,
              HasSubstr("error: HIP 7.1.51802 cannot finish the work on hip:0: unspecified launch failure"));
  ASSERT_FALSE(events("run", "checkpoint").empty());
  EXPECT_EQ(train("run", {"--resume"})["num_steps"], 200);
}

}  // namespace
}  // namespace scoria
