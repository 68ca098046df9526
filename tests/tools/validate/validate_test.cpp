#include <fmt/ranges.h>

#include "ranks/members.h"
#include "support/machines.h"
#include "support/text.h"
#include "tools/validate/comparison.h"
#include "tools/validate/suite.h"
#include "train/safetensors.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;

MATCHER(HasPassed, "") { return arg["status"] == "passed"; }

class Validate : public testing::Test {
 protected:
  Arguments arguments(const Arguments& more) {
    Arguments all{"validate", out_ = folder_ / std::to_string(++runs_), "--json"};
    all.insert(all.end(), more.begin(), more.end());
    return all;
  }

  static Json tests_of(const Command& command, int status) {
    const ProcessResult result = run_process(command, 3000);
    EXPECT_EQ(result.exit_code, status) << result.errors;
    return Json::parse(result.output)["tests"];
  }

  Json validate(const Arguments& more, int status = 0, const Environment& environment = {}) {
    return tests_of(with(scoria_command(arguments(more)), environment), status);
  }

  // Emulation is slow, so the model is smaller still, and each operation takes its first method.
  Json on_gpus(int count, const std::string& runs, const std::string& faults, int status,
               const char* precision = "fp32") {
    const SyntheticMachine machine(std::vector<SyntheticGpu>(count, {.version = 90402}));
    Environment environment =
        emulating(fmt::format("{}", fmt::join(Arguments(count, "gfx942"), " ")), "masks " + faults);
    environment.insert({{"SCORIA_GPU_METHOD", "0"}, {"SCORIA_HOME", scoria_home()}});
    const Path file = suite(fmt::format("[[flavor]]\nname = 'a'\nngpu = {}\nruns = ['{}']", count, runs));
    return tests_of(
        machine.command(arguments({"--test_suite", file, "--size", "tiny", "--model.n_layers", "2", "--training.steps",
                                   "2", "--training.local_batch_size", "2", "--precision", precision}),
                        environment),
        status);
  }

  Path suite(const std::string& text) const {
    write_file(folder_ / "own.toml", text, false);
    return folder_ / "own.toml";
  }

  TemporaryDirectory folder_;
  Path out_;
  int runs_ = 0;
};

TEST_F(Validate, ItListsTorchtitansFlavors) {
  EXPECT_THAT(validate({"--list"}), SizeIs(44));
  EXPECT_THAT(validate({"--list", "--test_suite", "h100"}), SizeIs(4));
  EXPECT_THAT(validate({"--list", "--test_suite", "models"}), SizeIs(16));
  EXPECT_THAT(column<std::string>(validate({"--list", "--test", "hsdp+tp"}), "name"), ElementsAre("hsdp+tp"));
  EXPECT_THAT(run_scoria(arguments({"--test_name", "hsdq"})).errors, HasSubstr("did you mean 'hsdp'?"));
  EXPECT_THAT(
      run_scoria(arguments({"--test_suite", suite("[[flavor]]\nname = 'a'\nruns = ['--training.step 1']")})).errors,
      HasSubstr("own.toml:3: unknown key 'training.step'"));
  EXPECT_THAT(run_scoria(arguments({"--list", "--test_suite", suite("[[flavor]]\nname = 'results.json'")})).errors,
              HasSubstr("own.toml:1: validate writes its own 'results.json'"));
  EXPECT_THAT(run_scoria(arguments({"--list", "--config_path", "a.toml", "--config_dir", "b"})).errors,
              HasSubstr("choose one of --config_path and --config_dir"));
}

TEST_F(Validate, WhatCannotBeComparedIsNamedBeforeItRuns) {
  const Path file = suite(R"(flavor = [
    { name = "unsaved", ngpu = 1, samples = true },
    { name = "untrained", ngpu = 1, runs = ["--memory_estimation.enable"] }])");
  EXPECT_THAT(column<std::string>(validate({"--test_suite", file}, 1), "reason"),
              ElementsAre(HasSubstr("needs --checkpoint.enable"), HasSubstr("estimates_memory = true")));
  const ProcessResult none = run_scoria(arguments({"--test_name", "hsdp", "--exclude", "hsdp"}));
  EXPECT_EQ(none.exit_code, 2);
  EXPECT_THAT(none.errors, HasSubstr("leaves no flavor to run"));
}

TEST_F(Validate, ItFailsIfEveryFlavorIsSkipped) {
  EXPECT_THAT(column<std::string>(validate({"--ngpu", "1"}, 1), "status"), Each("skipped"));
  const Path skipped = out_;
  EXPECT_THAT(read_file(skipped / "junit.xml"), HasSubstr(R"(errors="1")"));
  validate({"--merge", skipped}, 1);

  put(skipped / "notes.txt", "mine");
  EXPECT_THAT(run_scoria({"validate", skipped, "--ngpu", "1"}).errors, HasSubstr("--overwrite"));
  EXPECT_THAT(run_scoria({"validate", skipped, "--ngpu", "1", "--overwrite"}).errors, HasSubstr("nothing was checked"));
  EXPECT_EQ(read_file(skipped / "notes.txt"), "mine");
  put(folder_ / "mine/junit.xml", "mine");
  EXPECT_EQ(run_scoria({"validate", folder_ / "mine", "--merge", skipped}).exit_code, 2);
  EXPECT_EQ(read_file(folder_ / "mine/junit.xml"), "mine");
}

class Comparing : public testing::Test {
 protected:
  using Tensors = std::map<std::string, float>;

  Path file_of(const Tensors& tensors) {
    std::vector<TensorSource> sources;
    for (const auto& [name, value] : tensors)
      sources.push_back(source_of({name, DType::f32, {1}}, {reinterpret_cast<const char*>(&value), sizeof value}));
    Path file = folder_ / fmt::format("{}.safetensors", ++files_);
    write_safetensors(file, sources, {});
    return file;
  }

  std::string of_saved(const Tensors& actual, const Tensors& expected) {
    validate::Comparison comparison(validate::tolerances("fp32", false));
    comparison.compare_weights("step 1", file_of(actual), file_of(expected));
    return comparison.complaint();
  }

  // Each is 1 in the twin.
  struct Seed {
    float gradient = 1;
    double later_norm = 1, later_loss = 1;
  };
  std::string of_seeds(const std::vector<Seed>& seeds) {
    const auto result_of = [](const Seed& seed) {
      Json result{{"losses", {1.0, seed.later_loss}}, {"grad_norms", {1.0, seed.later_norm}}};
      result["epochs"][0]["validation"]["loss"] = 1.0;
      return result;
    };
    validate::Comparison comparison(validate::tolerances("fp32", false));
    for (size_t i = 0; i < seeds.size(); ++i)
      comparison.compare_rec(i, file_of({{"b", seeds[i].gradient}}), file_of({{"b", 1}}), result_of(seeds[i]),
                             result_of({}));
    return comparison.complaint();
  }

  TemporaryDirectory folder_;
  int files_ = 0;
};

TEST_F(Comparing, EveryTensorCountsAndThereMustBeOne) {
  for (const char* name : {"a.bias", "a.weight.exp_avg", "a.weight.exp_avg_sq"}) {
    EXPECT_EQ(of_saved({{name, 1}}, {{name, 1}}), "");
    EXPECT_THAT(of_saved({{name, 1.01F}}, {{name, 1}}), HasSubstr(name));
  }
  EXPECT_THAT(of_saved({{"a", 1}, {"b", 1}}, {{"a", 1}}), HasSubstr("b is on one side only"));
  EXPECT_THAT(of_saved({}, {}), HasSubstr("no tensor was compared"));
}

TEST_F(Comparing, EverySeedCountsThoughOneMayTipARelu) {
  EXPECT_EQ(of_seeds({{}, {1.01F}, {}}), "");
  EXPECT_THAT(of_seeds({{}, {1.01F}, {1.01F}}), HasSubstr("seed 2: the gradient of b"));
  EXPECT_THAT(of_seeds({{}, {}, {1.1F}}), HasSubstr("seed 2: the gradient of b"));
  EXPECT_THAT(of_seeds({{.later_norm = 1.1}, {}, {}}), HasSubstr("seed 0: gradient norm 2"));
  EXPECT_THAT(of_seeds({{}, {.later_loss = 1.001}, {}}), HasSubstr("seed 1: loss 2"));
}

TEST_F(Validate, ADeviceThatUpdatedNoWeightWouldFailARecommendationFlavor) {
  const bool runs_all = is_full_run() && !kIsSanitized;
  for (const validate::Flavor& flavor :
       validate::read_suite({.suite = "rec", .names = runs_all ? "all" : "dlrm"}).flavors) {
    std::vector<Json> results;
    for (const bool is_frozen : {false, true}) {
      Arguments words = validate::rec_arguments(/*is_tiny=*/true, flavor.rec);
      if (is_frozen) words.emplace_back("hyper_parameters.optimizer.learning_rate=0");
      words.insert(words.end(), {"runner.model_save_path=" + (folder_ / std::to_string(++runs_)).string(), "--device",
                                 "cpu", "--precision", "fp32", "--json"});
      results.push_back(Json::parse(run_scoria(words).output)["losses"]);
    }
    double most = 0;
    for (size_t step = 0; step < results[0].size(); ++step)
      most = std::max(most, std::abs(results[1][step].get<double>() / results[0][step].get<double>() - 1));
    EXPECT_GT(most, 2 * validate::tolerances("fp32", false).loss) << flavor.name;
  }
}

TEST_F(Validate, FlavorsOfEachKindPass) {
  EXPECT_THAT(validate({"--test_name", "pp_dp_tp,pp_zbv,test_generate"}), AllOf(SizeIs(3), Each(HasPassed())));
  EXPECT_THAT(validate({"--test_suite", "layouts", "--test_name", "uneven_fsdp+tp,documents+ring+tp"}),
              AllOf(SizeIs(2), Each(HasPassed())));
}

TEST_F(Validate, RecommendationModelsPassUnlessTheirRanksAreFaulty) {
  const bool runs_all = is_full_run() && !kIsSanitized;
  const Json tests =
      validate({"--test_suite", "rec", "--test_name", runs_all ? "all" : "mmoe,dnn_lazy+sharded,mind+sharded"});
  EXPECT_THAT(tests, AllOf(SizeIs(runs_all ? 39 : 3), Each(HasPassed())));
  EXPECT_EQ(validate({"--test_suite", "rec", "--test_name", "dlrm", "--precision", "bf16"}, 1)[0]["status"], "skipped");
  const Json faulty =
      validate({"--test_suite", "rec", "--test_name", "mind+sharded"}, 1, with_mpi_fault("doubles-sums"));
  EXPECT_THAT(faulty[0]["reason"].get<std::string>(), HasSubstr("the gradient of "));
}

TEST_F(Validate, EveryFlavorPasses) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "it needs a full run";
  EXPECT_THAT(validate({}), AllOf(SizeIs(44), Each(HasPassed())));
  for (const char* name : {"h100", "layouts", "models"})
    EXPECT_THAT(validate({"--test_suite", name}), Each(HasPassed()));
  EXPECT_THAT(validate({"--test_suite", "models", "--precision", "bf16"}), Each(HasPassed()));
}

TEST_F(Validate, ADoubledGradientOfTheExpertsAloneFailsIt) {
  for (const char* precision : {"fp32", "bf16"}) {
    const Arguments chosen{"--test_suite", "models", "--test_name", "deepseek_v3_fsdp+ep+compile",
                           "--precision",  precision};
    EXPECT_THAT(validate(chosen), ElementsAre(HasPassed()));
    EXPECT_THAT(validate(chosen, 1, with_mpi_fault("doubles-pairs"))[0]["reason"].get<std::string>(),
                HasSubstr("the gradient of model.layers.1.mlp.experts.down_proj.weight is off by 1.0e+00"));
    if (!is_full_run()) break;
  }
}

TEST_F(Validate, APlantedFaultFailsItUnderEveryTolerance) {
  for (const auto& [name, precision] :
       {std::pair{"optimizer_foreach", "fp32"}, {"optimizer_foreach", "bf16"}, {"float8_emulation", "fp32"}}) {
    const Arguments chosen{"--test_name", name, "--precision", precision};
    EXPECT_THAT(validate(chosen), ElementsAre(HasPassed()));
    for (const char* fault : {"doubles-sums", "corrupts-gather"}) {
      const Json tests = validate(chosen, 1, with_mpi_fault(fault));
      EXPECT_THAT(tests[0]["reason"].get<std::string>(), HasSubstr("run 1: the gradient of "))
          << name << precision << fault;
    }
  }
}

// The keys' bias has no true gradient, so Adam moves it by rounding alone.
constexpr const char* kBiasedRecipe = R"(
#include <scoria/recipe.h>
using namespace scoria;
Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, 32);
  for (const Scope block : s.blocks(2)) {
    const auto heads = [&](const char* name) { return linear(block / name, rms_norm(x), 32, {.bias = true}).unflatten(-1, {2, 16}); };
    const Tensor q = heads("q"), k = heads("k"), v = heads("v");
    x += linear(block / "o", attention(q, k, v, {.causal = true}).flatten(2), 32);
  }
  return linear(s / "head", relu(x), vocab);
}
void update(Params params, Clock) {
  for (const Param p : params.rest()) {
    const Tensor size = assign(p.state("size"), lerp(p.state("size"), square(p.grad()), 0.1));
    p.assign(p.value() - 0.003 * p.grad() / (sqrt(size) + 1e-12));
  }
  const Tensor count = state(Scope() / "count", {}, zeros, DType::i32);
  assign(count, count + 1);
}
SCORIA_RECIPE(forward, update);
)";

class ValidateRecipe : public Validate {
 protected:
  Arguments of_recipe(const std::string& flavors) {
    write_file(folder_ / "my.cpp", kBiasedRecipe, false);
    write_file(folder_ / "text.txt", sample_text(400), false);
    const ProcessResult made = run_process(
        scoria_command({"prepare", folder_ / "text.txt", "--vocab-size", "304", "--out", folder_ / "data"}), 60);
    EXPECT_TRUE(made.succeeded()) << made.errors;
    return {"--recipe", folder_ / "my.cpp", "--data", folder_ / "data", "--test_name", flavors};
  }
};

TEST_F(ValidateRecipe, PassesUnlessTheRanksExchangeWrongly) {
  const Arguments chosen = of_recipe("tensor");
  EXPECT_THAT(validate(chosen), ElementsAre(HasPassed()));
  for (const char* fault : {"doubles-sums", "corrupts-gather"})
    EXPECT_THAT(validate(chosen, 1, with_mpi_fault(fault))[0]["reason"].get<std::string>(), HasSubstr("is off by"))
        << fault;
}

TEST_F(ValidateRecipe, PassesUnderEveryLayoutInBothPrecisions) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  for (const char* precision : {"fp32", "bf16"}) {
    Arguments chosen = of_recipe("all");
    chosen.insert(chosen.end(), {"--precision", precision});
    EXPECT_THAT(validate(chosen), AllOf(SizeIs(10), Each(HasPassed()))) << precision;
  }
}

TEST_F(ValidateRecipe, PassesOnEmulatedGpus) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "it needs a full run";
  const SyntheticMachine machine(std::vector<SyntheticGpu>(2, {.version = 90402}));
  Environment environment = emulating("gfx942 gfx942", "masks");
  environment.insert({{"SCORIA_GPU_METHOD", "0"}, {"SCORIA_HOME", scoria_home()}});
  Arguments chosen = of_recipe("tensor,context,pipeline");
  chosen.insert(chosen.end(), {"--precision", "bf16"});
  EXPECT_THAT(tests_of(machine.command(arguments(chosen), environment), 0), AllOf(SizeIs(3), Each(HasPassed())));
}

TEST_F(Validate, EmulatedGpusMatchEachOtherAndTheCpuUnlessTheirLibraryIsFaulty) {
  const std::string runs = "--training.enable_cpu_offload";
  const Json tests = on_gpus(2, runs, "", 0);
  EXPECT_THAT(tests, ElementsAre(HasPassed()));
  EXPECT_EQ(tests[0]["arch"], "gfx942");
  for (const char* fault : {"rccl-doubles-sums", "rccl-corrupts-gather"})
    EXPECT_THAT(on_gpus(2, runs, fault, 1)[0]["reason"].get<std::string>(),
                testing::StartsWith("run 1: the gradient of "))
        << fault;
}

TEST_F(Validate, ATableIsShardedOverEmulatedGpus) {
  const SyntheticMachine machine(std::vector<SyntheticGpu>(2, {.version = 90402}));
  Environment environment = emulating("gfx942 gfx942", "masks");
  environment.insert({{"SCORIA_GPU_METHOD", "0"}, {"SCORIA_HOME", scoria_home()}});
  const Path file = suite(
      "[[flavor]]\nname = 'a'\nngpu = 2\nrec = 'runner.demo_rows=40 hyper_parameters.sparse_inputs_slots=3 "
      "hyper_parameters.sparse_feature_number=8001 hyper_parameters.fc_sizes=[8]'");
  const Json tests = tests_of(machine.command(arguments({"--test_suite", file, "--size", "tiny"}), environment), 0);
  EXPECT_THAT(tests, ElementsAre(HasPassed()));
  EXPECT_EQ(tests[0]["arch"], "gfx942");
}

// The GPUs round the residual stream, and the CPU does not.
TEST_F(Validate, EmulatedGpusFollowTheCpuInBf16) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "it needs a full run";
  const std::string runs = "--parallelism.pipeline_parallel_degree 2 --parallelism.tensor_parallel_degree 2";
  EXPECT_THAT(on_gpus(4, runs, "", 0, "bf16"), ElementsAre(HasPassed()));
}

TEST_F(Validate, EveryKindOfParallelismRunsOnEmulatedGpus) {
  if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "it needs a full run";
  for (const char* runs : {"--parallelism.pipeline_parallel_degree 2 --parallelism.tensor_parallel_degree 2 "
                           "--parallelism.pipeline_parallel_schedule ZBVZeroBubble",
                           "--parallelism.context_parallel_degree 2 --parallelism.context_parallel_rotate_method "
                           "alltoall --model.flavor debugmodel_flex_attn "
                           "--model.converters float8 --float8.enable_fsdp_float8_all_gather"})
    EXPECT_THAT(on_gpus(4, runs, "", 0), ElementsAre(HasPassed())) << runs;
}

TEST_F(Validate, ItGoesOnAfterAFailureAndItsReportsMerge) {
  const Path file = suite(R"(flavor = [
    { name = "../<b>refused", ngpu = 2, runs = ["--parallelism.tensor_parallel_degree 4"] },
    { name = "crashed", ngpu = 1, runs = ["--checkpoint.initial_load_path {out}/<i>none"] },
    { name = "not_resumed", ngpu = 1, resumes = true, runs = ["", ""] },
    { name = "large", ngpu = 4 }, { name = "off", skip = "no experts" }, { name = "sound", ngpu = 2 }])");
  const Json tests = validate({"--test_suite", file, "--ngpu", "2"}, 1);
  EXPECT_THAT(column<std::string>(tests, "status"),
              ElementsAre("failed", "failed", "failed", "skipped", "skipped", "passed"));
  EXPECT_THAT(column<std::string>(tests, "reason"),
              ElementsAre(HasSubstr("do not multiply"), HasSubstr("<i>none"), HasSubstr("did not resume"),
                          "it needs 4 devices, and has 2", "no experts", ""));
  const Path first = out_, other = folder_ / "other";
  EXPECT_THAT(read_file(first / "junit.xml"), AllOf(HasSubstr("failures=\"3\""), HasSubstr("skipped=\"2\"")));
  EXPECT_THAT(run_scoria({"validate", first}).errors, HasSubstr("it is not empty"));

  Json results = Json::parse(read_file(first / "results.json"));
  results["validations"][0].update({{"arch", "gfx942"}, {"host", "node7"}});
  put(other / "results.json", to_text(results));
  EXPECT_THAT(validate({"--merge", first, other, first}, 1), SizeIs(12));
  EXPECT_THAT(read_file(out_ / "matrix.html"),
              AllOf(HasSubstr("<h2>cpu</h2>"), HasSubstr("<h2>gfx942</h2>"), HasSubstr("<th>node7, fp32"),
                    HasSubstr("&#60;b&#62;refused"), Not(HasSubstr("<b>")), Not(HasSubstr("<i>"))));
}

}  // namespace
}  // namespace scoria
