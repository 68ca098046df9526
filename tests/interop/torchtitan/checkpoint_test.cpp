#include <csignal>
#include <fstream>
#include <thread>

#include "base/environment.h"
#include "interop/torchtitan/fixture.h"
#include "interop/torchtitan/step_folders.h"

namespace scoria {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class JobCheckpoints : public JobRuns {
 protected:
  static constexpr const char* kEvery4 = "--checkpoint.enable --checkpoint.interval 4 ";

  // The process of that rank, of the job with that dump folder. 0 if there is none.
  int process_of(const std::string& run, int rank) const {
    for (const auto& entry : fs::directory_iterator("/proc")) {
      const auto contents = [&](const char* name) {
        return std::string(std::istreambuf_iterator<char>(std::ifstream(entry.path() / name).rdbuf()), {});
      };
      const std::optional<int> process = whole_number<int>(entry.path().filename().string());
      if (process && contents("cmdline").find(folder_ / run) != std::string::npos &&
          contents("environ").find(fmt::format("OMPI_COMM_WORLD_RANK={}", rank)) != std::string::npos)
        return *process;
    }
    return 0;
  }
};

// pytorch/torchtitan#811 and #816: the place in the data must not belong to a rank.
TEST_F(JobCheckpoints, ResumeUnderAnyLayoutWithTheSameFollowingRows) {
  const Json unbroken = run_job("run", 2, kEvery4);
  EXPECT_THAT(saved("run"), ElementsAre("step-10", "step-4", "step-8"));
  const std::string from_4 = std::string(kEvery4) + "--checkpoint.load_step 4 --checkpoint.load_only ";
  const Json again = run_job("run", 2, from_4);
  EXPECT_EQ(again["first_step"], 5);
  EXPECT_EQ(again["losses"], unbroken["losses"]);
  for (const auto& [ranks, layout] :
       {std::pair{1, ""},
        {4, ""},
        {4, "--parallelism.tensor_parallel_degree 2 --parallelism.pipeline_parallel_degree 2"}}) {
    const Json resumed = run_job("run", ranks, from_4 + layout);
    EXPECT_THAT(resumed["losses"], IsWithin(1e-4, unbroken["losses"])) << ranks << layout;
    EXPECT_THAT(resumed["grad_norms"], IsWithin(1e-4, unbroken["grad_norms"])) << ranks << layout;
  }
  // Each part of the state matters, so the above cannot pass without it.
  for (const std::string part : {"dataloader", "optimizer", "lr_scheduler", "model"})
    EXPECT_THAT(run_job("run", 1, from_4 + "--checkpoint.exclude_from_loading " += part)["losses"],
                testing::Not(IsWithin(1e-4, unbroken["losses"])))
        << part;
}

TEST_F(JobCheckpoints, AsynchronousOnesHoldTheirOwnStepAndOldOnesGo) {
  run_job("at once", 2, "--checkpoint.enable --checkpoint.interval 1 --checkpoint.keep_latest_k 3");
  run_job("later", 2,
          "--checkpoint.enable --checkpoint.interval 1 --checkpoint.keep_latest_k 3 --checkpoint.async_mode async");
  EXPECT_THAT(saved("later"), ElementsAre("step-10", "step-8", "step-9"));
  for (const auto& entry : fs::directory_iterator(step("at once", 8)))
    EXPECT_EQ(read_file(step("later", 8) / entry.path().filename()), read_file(entry)) << entry;
}

TEST_F(JobCheckpoints, KillingARankDuringASaveLosesNoEarlierOne) {
  const std::string more =
      "--checkpoint.enable --checkpoint.interval 1 --checkpoint.keep_latest_k 2 --training.steps 100000 ";
  Process running(job("run", 2, more), 300);
  ASSERT_TRUE(eventually([&] { return saved("run").size() >= 2; }));
  const int rank = process_of("run", 1);
  ASSERT_NE(rank, 0);
  // Stopped before it has written its file, the rank holds the save open.
  ASSERT_TRUE(eventually([&] {
    ::kill(rank, SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    for (const std::string& name : saved("run")) {
      if (name.ends_with(".partial") &&
          !fs::exists(folder_ / "run/checkpoint" / name / "rank-00001-of-00002.safetensors"))
        return true;
    }
    ::kill(rank, SIGCONT);
    return false;
  }));
  ::kill(rank, SIGKILL);
  const ProcessResult ended = running.wait();
  EXPECT_EQ(ended.exit_code, 1);
  EXPECT_THAT(ended.errors, HasSubstr("rank 1 on "));
  int latest = 0;
  for (const std::string& name : saved("run")) latest = std::max(latest, whole_number<int>(name.substr(5)).value_or(0));
  EXPECT_THAT(saved("run"), Contains(fmt::format("step-{}.partial", latest + 1)));
  const Json resumed = run_job("run", 1, more + fmt::format("--training.steps {}", latest + 1));
  EXPECT_EQ(resumed["first_step"], latest + 1);
  EXPECT_THAT(saved("run"),
              testing::UnorderedElementsAre(fmt::format("step-{}", latest), fmt::format("step-{}", latest + 1)));
}

TEST_F(JobCheckpoints, AnInterruptSavesAndAHungRankIsNamed) {
  const std::string more =
      "--checkpoint.enable --training.steps 100000 --comm.train_timeout_seconds 2 --comm.init_timeout_seconds 60 ";
  Process interrupted(job("run", 2, more), 300);
  ASSERT_TRUE(eventually([&] { return fs::exists(step("run", 10)); }));
  interrupted.send_signal(SIGINT);
  const std::string errors = interrupted.wait().errors, words = "stopped after step ";
  ASSERT_THAT(errors, HasSubstr(words));
  const int last = std::stoi(errors.substr(errors.find(words) + words.size()));
  EXPECT_TRUE(fs::exists(step("run", last)));

  Command command = job("run", 2, more + "--checkpoint.load_only");
  command.log = folder_ / "log";
  Process hung(command, 300);
  ASSERT_TRUE(eventually(
      [&] { return read_tail(command.log, 1 << 20).find(fmt::format("step: {} ", last + 3)) != std::string::npos; }));
  const int rank = process_of("run", 1);
  ASSERT_NE(rank, 0);
  ::kill(rank, SIGSTOP);
  EXPECT_EQ(hung.wait().exit_code, 1);
  EXPECT_THAT(read_file(command.log),
              AllOf(HasSubstr("no answer from rank 1 on "), HasSubstr(format_duration(scaled_timeout(2)))));
}

TEST_F(JobCheckpoints, DamageIsNamedAndAFullDiskLosesNothing) {
  // Wide enough for a checkpoint to be the largest file.
  const std::string wide = std::string(kEvery4) + "--model.hidden_dim 1024", longer = wide + " --training.steps 12";
  run_job("run", 2, wide);
  const ProcessResult full = run_process(with_little_disk(job("run", 1, longer), 1500), 300);
  EXPECT_EQ(full.exit_code, 1);
  EXPECT_THAT(full.errors, AllOf(HasSubstr("step: 12"), HasSubstr("error: step 12 was not saved")));
  EXPECT_THAT(saved("run"), ElementsAre("step-10", "step-4", "step-8"));

  const Path file = step("run", 10) / "rank-00001-of-00002.safetensors";
  std::string bytes = read_file(file);
  bytes[bytes.size() - 5] ^= 1;
  write_file(file, bytes, false);
  EXPECT_THAT(try_job("run", 2, longer).errors, HasSubstr(file.string() + ": damaged"));
  fs::remove(file);
  EXPECT_THAT(try_job("run", 1, longer).errors, HasSubstr("is missing"));
  const Path record = step("run", 10) / "checkpoint.json";
  write_file(record, replace_all(read_file(record), "\"format\":1", "\"format\":2"), false);
  EXPECT_THAT(try_job("run", 1, longer).errors, HasSubstr("from a newer Scoria"));
  fs::copy(step("run", 8) / "tokenizer.tiktoken", folder_ / "ranks");
  prepare("data", sample_text(400, 2));
  EXPECT_THAT(try_job("run", 1, longer + " --checkpoint.load_step 8").errors, HasSubstr("with another tokenizer"));
  result_of(
      scoria_command({"prepare", folder_ / "text.txt", "--tokenizer", folder_ / "ranks", "--out", folder_ / "data"}));
  EXPECT_THAT(try_job("run", 1, longer + " --checkpoint.load_step 8").errors,
              HasSubstr("it was trained on other text"));
}

TEST_F(JobCheckpoints, AnotherArchitectureIsRefusedWithTheDifference) {
  run_job("run", 1, "--checkpoint.enable --training.steps 1");
  EXPECT_THAT(try_job("run", 1, "--checkpoint.enable --model.n_layers 1").errors, HasSubstr("layers 2, not 1"));
  EXPECT_THAT(try_job("run", 1, "--checkpoint.enable --model.n_heads 4 --model.n_kv_heads 4 --model.head_dim 8").errors,
              HasSubstr("head_dim 16, not 8; heads 2, not 4"));
  fs::remove(step("run", 1) / "config.json");
  EXPECT_THAT(try_job("new", 1, "--model.n_layers 1 --init " + step("run", 1).string()).errors,
              HasSubstr("no place for 'model.layers.1."));
}

TEST_F(JobCheckpoints, TheWeightsSayHowPositionsAreScaled) {
  run_job("run", 1, "--checkpoint.enable --training.steps 1");
  Json config = parse_json(read_file(step("run", 1) / "config.json"));
  ASSERT_EQ(config.erase("rope_scaling"), 1);
  write_file(step("run", 1) / "config.json", to_text(config), false);
  run_job("run", 1, "--checkpoint.enable --training.steps 2");
  EXPECT_FALSE(parse_json(read_file(step("run", 2) / "config.json")).contains("rope_scaling"));
}

TEST_F(JobCheckpoints, ARollbackKeepsTheOtherLineAsideAndUsersFilesInPlace) {
  const std::string every_2 = "--checkpoint.enable --checkpoint.interval 2 ";
  run_job("run", 1, every_2 + "--training.steps 6");
  const std::string shard = "rank-00000-of-00001.safetensors", first_line = read_file(step("run", 4) / shard);
  write_file(step("run", 4) / "notes.txt", "mine", false);
  run_job("run", 1, every_2 + "--training.steps 4 --checkpoint.load_step 2 --optimizer.lr 0.001");
  EXPECT_THAT(saved("run"), ElementsAre("step-2", "step-4", "step-4.earlier-1", "step-6.earlier-1"));
  EXPECT_TRUE(read_file(step("run", 4).concat(".earlier-1") / shard) == first_line);

  append_to_file(step("run", 4) / "config.json", "\n");
  EXPECT_EQ(run_job("run", 1, every_2 + "--training.steps 8 --checkpoint.keep_latest_k 2")["first_step"], 5);
  EXPECT_FALSE(fs::exists(step("run", 2)));
  EXPECT_THAT(std::vector<Path>(fs::directory_iterator(step("run", 4)), {}),
              testing::UnorderedElementsAre(step("run", 4) / "notes.txt", step("run", 4) / "config.json"));
}

// As 0.1.0 left them.
TEST_F(JobCheckpoints, AbandonedStepsThatAreStillInPlaceAreNotTheLatest) {
  const std::string every_2 = "--checkpoint.enable --checkpoint.interval 2 --training.steps ";
  run_job("run", 1, every_2 + "6");
  // A copy may give the lower steps the later times.
  fs::last_write_time(step("run", 2) / "checkpoint.json", fs::file_time_type::clock::now());
  EXPECT_EQ(torchtitan::latest_of(torchtitan::checkpoints_in(step("run", 2).parent_path())), step("run", 6));
  run_job("run", 1, every_2 + "4 --checkpoint.load_step 2 --optimizer.lr 0.001");
  fs::rename(step("run", 6).concat(".earlier-1"), step("run", 6));
  EXPECT_EQ(run_job("run", 1, every_2 + "8")["first_step"], 5);
  EXPECT_TRUE(fs::exists(step("run", 6).concat(".earlier-1")));
}

// Such a job made the same corpus of its text as prepare does by default.
TEST_F(JobCheckpoints, OneThatNamesNoDataRuleFindsItsPlaceInText) {
  const Path text = folder_ / "text.txt";
  result_of(scoria_command({"prepare", text, "--vocab-size", "300", "--out", folder_ / "data"}));
  const Json unbroken = run_job("run", 1, "--checkpoint.enable --checkpoint.interval 1 --training.steps 3");
  for (const int later : {2, 3}) fs::remove_all(step("run", later));
  Json record = parse_json(read_file(step("run", 1) / "checkpoint.json"));
  for (const char* key : {"data_rule", "initial", "files"}) ASSERT_EQ(record.erase(key), 1);
  write_file(step("run", 1) / "checkpoint.json", to_text(record), false);
  const std::string from_text =
      "--checkpoint.enable --lr_scheduler.total_steps 3 --training.dataset_path " + text.string();
  run_job("run", 1, from_text + " --training.steps 2");
  EXPECT_EQ(run_job("run", 1, from_text + " --training.steps 3")["losses"], unbroken["losses"]);
}

TEST_F(JobCheckpoints, ASeedCheckpointNeverReplacesATrainedOne) {
  const std::string seed = "--checkpoint.enable --checkpoint.create_seed_checkpoint --checkpoint.last_save_model_only";
  run_job("run", 1, seed);
  EXPECT_THAT(saved("run"), ElementsAre("step-0"));
  run_job("run", 1, "--checkpoint.enable --training.steps 2");
  const Path file = step("run", 2) / "rank-00000-of-00001.safetensors";
  const std::string trained = read_file(file);
  EXPECT_THAT(try_job("run", 1, seed).errors, HasSubstr("already holds step 2"));
  EXPECT_TRUE(read_file(file) == trained);
}

TEST_F(JobCheckpoints, ANullDtypeExportsButANegativeDataPositionIsDamage) {
  run_job("run", 1, "--checkpoint.enable --training.steps 1");
  const auto set = [&](const char* name, const char* key, const Json& value) {
    Json json = Json::parse(read_file(step("run", 1) / name));
    json[key] = value;
    write_file(step("run", 1) / name, to_text(json), false);
  };
  set("config.json", "torch_dtype", nullptr);
  result_of(scoria_command({"export", folder_ / "run", "--out", folder_ / "model"}));
  EXPECT_EQ(Json::parse(read_file(folder_ / "model/config.json"))["torch_dtype"], "float32");
  set("config.json", "dtype", "bfloat16");
  result_of(scoria_command({"export", folder_ / "run", "--out", folder_ / "narrow"}));
  EXPECT_EQ(Json::parse(read_file(folder_ / "narrow/config.json"))["torch_dtype"], "bfloat16");
  set("checkpoint.json", "data_position", -1);
  EXPECT_THAT(try_job("run", 1, "--checkpoint.enable").errors, HasSubstr("checkpoint.json: damaged"));
}

TEST_F(JobCheckpoints, ExportsLoadAgainAndSampleAsTheShardsDo) {
  const std::string more = "--checkpoint.enable --parallelism.tensor_parallel_degree 2 ";
  run_job("shards", 2, more);
  run_job("merged", 2,
          more + "--checkpoint.last_save_model_only --checkpoint.last_save_in_hf --checkpoint.export_dtype bfloat16");
  result_of(scoria_command({"export", folder_ / "shards", "--out", folder_ / "model"}));
  NamedValues exported = tensors_in(folder_ / "model/model.safetensors");
  for (auto& [name, values] : exported) {
    for (double& value : values) value = from_bf16(to_bf16(static_cast<float>(value)));
  }
  EXPECT_EQ(tensors_in(step("merged", 10) / "model.safetensors"), exported);
  const auto sample = [&](const char* from) {
    return result_of(
        scoria_command({"sample", folder_ / from, "--prompt", "The", "--tokens", "20", "--precision", "fp32"}))["ids"];
  };
  EXPECT_THAT(sample("model"), AllOf(testing::SizeIs(testing::Gt(3)), testing::Eq(sample("shards"))));
  const std::string one_step = "--training.steps 1 --model.flavor " + (folder_ / "model").string();
  EXPECT_LT(run_job("tuned", 1, one_step + " --checkpoint.initial_load_in_hf")["losses"][0],
            run_job("fresh", 1, one_step)["losses"][0].get<double>() - 0.3);
  EXPECT_THAT(run_scoria({"export", folder_ / "shards", "--out", step("merged", 10)}).errors,
              HasSubstr("is not as this command left it"));
}

}  // namespace
}  // namespace scoria
