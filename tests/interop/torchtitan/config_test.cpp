#include "base/text.h"
#include "interop/torchtitan/job.h"
#include "support/support.h"
#include "support/text.h"

namespace scoria::torchtitan {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

Pipeline stages_of(const Job& job) {
  return pipeline_of(job.config, job.model.layers, job.spec.distribution.micro_batches);
}

class JobFiles : public testing::Test {
 protected:
  JobConfig config(const std::string& overrides, const std::string& text = "[job]\n") const {
    write_file(folder_ / "job.toml", text, false);
    std::vector<std::string> words = split(overrides, ' ');
    return {folder_ / "job.toml", take_overrides(words)};
  }
  Job job(const std::string& overrides, int ranks) const {
    return {config(replace_all(replace_all(overrides, "--p.", "--parallelism."), "--pp.",
                               "--parallelism.pipeline_parallel_")),
            ranks};
  }
  std::string refusal(const std::string& overrides, int ranks = 1) const {
    return error_of([&] { job(overrides, ranks); });
  }

  TemporaryDirectory folder_;
};

TEST_F(JobFiles, OverridesBeatTheFileInEveryForm) {
  const JobConfig read = config(
      "--training.steps 7 --training.seq-len=64 --checkpoint.enable --checkpoint.no_initial_load_model_only "
      "--compile.enable false "
      "--checkpoint.exclude-from-loading optimizer,dataloader --training.global_batch_size -1",
      "[training]\nsteps = 5\nmax_norm = 2\nglobal_batch_size = 16\n[compile]\nenable = true\n");
  EXPECT_EQ(read.integer("training.steps"), 7);
  EXPECT_EQ(read.integer("training.seq_len"), 64);
  EXPECT_EQ(read.integer("training.global_batch_size"), -1);
  EXPECT_EQ(read.real("training.max_norm"), 2);
  EXPECT_EQ(read.real("optimizer.lr"), 8e-4);
  EXPECT_EQ(config("--lr_scheduler.decay_ratio 1e-320").real("lr_scheduler.decay_ratio"), 1e-320);
  EXPECT_TRUE(read.flag("checkpoint.enable"));
  EXPECT_FALSE(read.flag("checkpoint.initial_load_model_only"));
  EXPECT_FALSE(read.flag("compile.enable"));
  EXPECT_THAT(read.list("checkpoint.exclude_from_loading"), ElementsAre("optimizer", "dataloader"));

  std::vector<std::string> words{"train", "--compile.enable", "my.job.toml", "--out", "a.b"};
  EXPECT_EQ(take_overrides(words).size(), 1);
  EXPECT_THAT(words, ElementsAre("train", "my.job.toml", "--out", "a.b"));
}

TEST_F(JobFiles, JulysSpellingsSetOctobersKeys) {
  const JobConfig read =
      config("--lr_scheduler.lr_min 0.25",
             "\xEF\xBB\xBF[checkpoint]\r\nenable_checkpoint = true\r\n[float8]\r\nfilter_fqns = ['output']\r\n");
  EXPECT_TRUE(read.flag("checkpoint.enable"));
  EXPECT_EQ(read.real("lr_scheduler.min_lr_factor"), 0.25);
  EXPECT_EQ(read.text("quantize.linear.float8.filter_fqns"), "output");
  EXPECT_EQ(architecture_of(read).scaling.factor, 8);
}

TEST_F(JobFiles, TheKeysOfLaterReleasesAreTaken) {
  const JobConfig read = config("--lr_scheduler.total_steps 100 --training.steps 10 --lr_scheduler.warmup_steps 20",
                                "[debug]\nseed = 7\n[training.dataloader]\npin_memory = true\n");
  const text::RunSettings settings = Job(read, 1).settings("fp32", {}, 0);
  EXPECT_EQ(settings.seed, 7);
  EXPECT_EQ(settings.hypers.at("decay_steps"), "80");
  EXPECT_EQ(parse_json(read.as_json())["training"]["dataloader"]["pin_memory"], true);
  EXPECT_TRUE(job("--model.flavor 8B_varlen", 1).model.masks_documents);
  EXPECT_THAT(refusal("--lr_scheduler.total_steps 5"), HasSubstr("must not end before"));
  EXPECT_THAT(refusal("--comm.mode fake_backend"), HasSubstr("scoria plan"));
}

JobConfig named(const std::string& line) {
  std::vector<std::string> words = split(line, ' ');
  return {Path(), take_overrides(words)};
}

TEST(NamedJobs, TakeTorchtitansPresentOverrides) {
  const std::string llama = "--module llama3 --config llama3_8b";
  const Job job(named(llama), 8);
  EXPECT_EQ(job.model.layers, 32);
  EXPECT_EQ(job.config.real("optimizer.lr"), 3e-4);
  EXPECT_EQ(job.rows_in_step() * job.batch("training").length, 8 * 8192);
  EXPECT_TRUE(job.model.masks_documents);
  const JobConfig changed = named(llama +
                                  " --training.max_context_length 1024 --dump_folder here --validator.freq 3 "
                                  "--parallelism.pipeline_parallel_degree 2 --parallelism.num_pp_microbatches 4 "
                                  "--training.num_tokens_per_train_step 65536 activation-checkpoint:full");
  for (const auto& [key, value] : {std::pair{"training.local_batch_size", "32"},
                                   {"parallelism.pipeline_parallel_microbatch_size", "8"},
                                   {"training.global_batch_size", "64"},
                                   {"job.dump_folder", "here"},
                                   {"validation.freq", "3"},
                                   {"activation_checkpoint.mode", "full"}})
    EXPECT_EQ(changed.text(key), value) << key;
  EXPECT_EQ(named(llama + " --training.local_batch_size 3").integer("training.local_batch_size"), 3);
  for (const auto& [more, fault] :
       {std::pair{" --training.max_context_length 1000", "a multiple of the context"},
        {" --training.local_batch_size 1 --training.num_tokens_per_microbatch_per_dp_rank 8192", "keep one"},
        {"b", "llama3 has llama3_405b, llama3_70b"},
        {" --module flux", "one of deepseek_v3, gpt_oss, llama3, qwen3"}})
    EXPECT_THAT(error_of([&] { named(llama + more); }), HasSubstr(fault));
}

TEST(NamedJobs, AreAllSound) {
  int count = 0;
  for (const std::string& line : split(read_file(source_directory() / "suites/named.jobs.toml"), '\n')) {
    if (!line.starts_with('[') || line.starts_with("[common")) continue;
    const std::vector<std::string> names = split(line.substr(1, line.size() - 2), '.');
    EXPECT_EQ(error_of([&] { Job(named(fmt::format("--module {} --config {}", names[0], names[1])), 256); }),
              "(no error was thrown)")
        << line;
    ++count;
  }
  EXPECT_EQ(count, 28);
}

TEST_F(JobFiles, AllUnknownKeysAreNamedAtOnce) {
  EXPECT_THAT(error_of([&] { config("", "[dora]\nrank = 8\n[training]\nstep = 3"); }),
              AllOf(HasSubstr(":2: unknown key 'dora.rank'"), HasSubstr(":4: unknown key 'training.step'")));
  EXPECT_THAT(refusal("--dora.rank 8 --dora.alpha=2"), AllOf(HasSubstr("dora.rank"), HasSubstr("dora.alpha")));
}

TEST_F(JobFiles, ABadKeyOrValueIsNamedWithItsLine) {
  for (const auto& [text, fault] :
       {std::pair{"[training]\n\nstep = 3", "job.toml:3: unknown key 'training.step'; did you mean 'training.steps'?"},
        {"[training]\nsteps = 2.5", "job.toml:2: training.steps = 2.5: it must be a whole number from 1"},
        {"[training]\nsteps = [1]", "job.toml:2: training.steps takes one value, not a list"},
        {"[optimizer]\nlr = nan", "optimizer.lr = nan: it must be a number from 0"},
        {"[optimizer]\nname = 'SGD'", "it must be one of AdamW, Adam"},
        {"[training\n", "job.toml:1: "},
        {"", "the job file is empty"}})
    EXPECT_THAT(error_of([&] { config("", text); }), HasSubstr(fault));
  EXPECT_THAT(refusal("--training.steps"), HasSubstr("--training.steps needs a value"));
}

TEST_F(JobFiles, WhatWouldChangeTheResultIsRefusedAndTheRestIsNoted) {
  EXPECT_THAT(refusal("--p.expert_parallel_degree 2", 2), HasSubstr("the model has no experts"));
  EXPECT_THAT(refusal("--model.name gpt_oss --debug.moe_force_load_balance"), HasSubstr("where the router sends them"));
  EXPECT_THAT(refusal("--model.converters quantize.linear.mx"), HasSubstr("--model.converters quantize.linear.mx: "));
  EXPECT_THAT(refusal("--fault_tolerance.enable"), HasSubstr("fault_tolerance.enable"));
  EXPECT_THAT(refusal("--checkpoint.keep_latest_k 1"), HasSubstr("keep at least 2"));
  EXPECT_THAT(job("--metrics.enable_wandb", 1).remarks, ElementsAre(HasSubstr("metrics.enable_wandb has no effect")));
  EXPECT_TRUE(job("--compile.enable", 1).remarks.empty());
}

TEST_F(JobFiles, DegreesThatDoNotFitAreRefusedWithValuesThatDo) {
  for (const auto& [overrides, ranks, remedy] :
       {std::tuple{"--p.tensor_parallel_degree 4", 6, "--ngpu 8, or other degrees whose product is 1 or 2 or 3 or 6"},
        {"--p.tensor_parallel_degree 2 --p.data_parallel_shard_degree 2", 8,
         "--ngpu 4, or --parallelism.data_parallel_shard_degree 4"},
        {"--model.flavor 8B --p.tensor_parallel_degree 16", 16,
         "32 heads and 8 key heads\nThese would work: 1, 2, 4, 8"},
        {"--p.context_parallel_degree 3 --p.tensor_parallel_degree 2", 6,
         "a multiple of 12\nThese would work: 2040, 2052"},
        {"--training.global_batch_size 20", 2, "such as 32"},
        {"--pp.degree 2 --pp.layers_per_stage 2", 2, "These would work: 4, 5, 6, 7"},
        {"--pp.degree 8 --pp.schedule Interleaved1F1B", 8, "A degree up to 4 would work"},
        {"--pp.degree 2 --pp.microbatch_size 3", 2, "must divide the local batch of 8"}})
    EXPECT_THAT(refusal(overrides, ranks), HasSubstr(remedy));
}

TEST_F(JobFiles, TheMeshAndTheStagesAreTorchtitans) {
  const Job made = job(
      "--pp.degree 2 --p.tensor_parallel_degree 2 --p.data_parallel_replicate_degree 3 --pp.schedule Interleaved1F1B",
      24);
  EXPECT_EQ(made.mesh().shard, 2);
  EXPECT_EQ(made.mesh().batch_group(17), (RankGroup{13, 2, 6}));
  EXPECT_EQ(made.mesh().pipeline_group(17), (RankGroup{5, 12, 2}));
  EXPECT_THAT(stages_of(made).first_blocks, ElementsAre(0, 1, 3, 5));
  EXPECT_EQ(stages_of(made).rank_of_stage(2), 0);
  EXPECT_EQ(stages_of(job("--pp.degree 2 --pp.schedule ZBVZeroBubble", 2)).rank_of_stage(2), 1);
  EXPECT_THAT(stages_of(job("--pp.degree 2 --pp.split_points layers.4", 2)).first_blocks, ElementsAre(0, 4));
  EXPECT_EQ(made.model.flops_per_token(2048), 71'585'280);
}

TEST_F(JobFiles, AHuggingFaceConfigComesBackAsItWasWrittenOrIsRefusedByItsKey) {
  const Path file = folder_ / "config.json";
  for (const char* flavor : {"--model.flavor 70B", "--model.name qwen3 --model.flavor 0.6B"}) {
    const Architecture model = job(flavor, 1).model;
    write_file(file, to_text(model.config()), false);
    EXPECT_EQ(job("--model.flavor " + file.string(), 1).model.hypers(), model.hypers());
  }
  for (const auto& [key, value] : {std::pair<const char*, Json>{"attention_bias", true},
                                   {"hidden_act", "gelu"},
                                   {"model_type", "gemma"},
                                   {"hidden_size", "wide"},
                                   {"num_hidden_layers", 2.5},
                                   {"vocab_size", nullptr}}) {
    Json changed = job("", 1).model.config();
    changed[key] = value;
    write_file(file, to_text(changed), false);
    EXPECT_THAT(error_of([&] { architecture_in(file); }), HasSubstr(key));
  }
}

TEST_F(JobFiles, EveryPublishedFileIsRead) {
  const std::optional<Path> folder = test_data("torchtitan");
  if (!folder) GTEST_SKIP() << "SCORIA_TEST_DATA is not set";
  std::vector<std::string> read;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(*folder)) {
    const std::string name = entry.path().lexically_relative(*folder);
    if (!name.ends_with(".toml")) continue;
    if (Job({entry, {}}, 64).mesh().size() == 64) read.push_back(name);
  }
  EXPECT_THAT(read, AllOf(testing::SizeIs(16), Contains("configs-2025-07/llama3/llama3_405b.toml")));
  const Job table = job("--pp.degree 2 --pp.schedule PipelineScheduleMulti --pp.schedule_csv " +
                            (*folder / "custom_schedule.csv").string(),
                        2);
  EXPECT_EQ(stages_of(table).stages(), 4);
}

}  // namespace
}  // namespace scoria::torchtitan
