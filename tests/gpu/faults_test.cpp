// Faults that are planted in the kernels or injected into the libraries must be found, and survived where they can be.
#include "compiler/toolchain.h"
#include "support/emulation.h"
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
    std::filesystem::copy(kernel_headers(), folder_ / "kernels");
    const std::string text = read_file(kernel_headers() / header);
    EXPECT_THAT(text, HasSubstr(from));
    write_file(folder_ / "kernels" / header, replace_all(text, from, to), false);
    Environment environment = faulty("gfx1201");
    environment["EMULATED_GPU_HEADERS"] = folder_ / "kernels";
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
  const Environment environment = planted("amd.h", "return group * Rows + r;", "return (1 - group) * Rows + r;");
  EXPECT_THAT(failed_self_test(environment), HasSubstr("y of ragged tiles is off by"));
  const Json result = expect_training_goes_on(environment);
  EXPECT_THAT(list(result, "problems"),
              Contains(AllOf(HasSubstr("tile 32x32x64 is dropped"), HasSubstr("of its results are wrong"))));
  EXPECT_THAT(list(result, "methods"), Not(Contains(HasSubstr("tile"))));
}

TEST_F(Faults, ARemovedBarrierIsCaught) {
  const Environment environment =
      planted("matmul.h", "next_b.deliver(stage.b);\n      barrier();", "next_b.deliver(stage.b);");
  EXPECT_THAT(failed_self_test(environment), HasSubstr("is off by inf"));
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"), Contains(HasSubstr("of its results are wrong")));
}

TEST_F(Faults, AWriteOutOfBoundsIsCaught) {
  const Environment environment =
      planted("matmul.h", "(P.a.ragged_lines && i >= rows)", "(P.a.ragged_lines && i > rows)");
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"),
              Contains(HasSubstr("it writes outside its results")));
}

TEST_F(Faults, AWriteFarOutOfBoundsEndsOnlyTheTrial) {
  const Environment environment = planted("scatter_add.h", "call.operand<Key>(S.scratch)[first + i] = keys[i];",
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

TEST_F(Faults, ALibraryThatDoesNotRepeatItselfIsDropped) {
  EXPECT_THAT(list(expect_training_goes_on(faulty("sm_90", "cublaslt-unsteady")), "problems"),
              Contains(HasSubstr("differ between two runs")));
}

TEST_F(Faults, WithoutGraphsKernelsAreLaunchedOneByOne) {
  Environment environment = faulty("gfx1201", "no-graphs");
  environment["SCORIA_GPU_METHOD"] = "0";
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"), Contains(HasSubstr("launched one by one")));
}

TEST_F(Faults, WhenTheTimeForChecksRunsOutTheRunSaysSoAndTheNextOneChecks) {
  Environment environment = faulty("gfx1201");
  result_of(small_run("compiling", environment));
  std::filesystem::remove_all(folder_ / "home/tuning");
  environment["SCORIA_GPU_TUNING_SECONDS"] = "0";
  EXPECT_THAT(list(expect_training_goes_on(environment), "problems"), Contains(HasSubstr("runs unchecked")));
  EXPECT_THAT(list(result_of(small_run("next", faulty("gfx1201"))), "problems"), testing::IsEmpty());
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
