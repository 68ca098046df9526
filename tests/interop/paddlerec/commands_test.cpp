#include <csignal>

#include "interop/paddlerec/fixture.h"

namespace scoria {
namespace {

using testing::ContainsRegex;
using Rec = RecRuns;

TEST_F(Rec, TheDemoLearnsWithNoArguments) {
  if (kIsSanitized) GTEST_SKIP() << "smaller runs cover the same code";
  EXPECT_EQ(result_of(rec("train"))["epochs"][1]["samples"], 40000);
  EXPECT_GT(result_of(rec("infer"))["epochs"][0]["auc"], 0.78);
  const std::string mind = " -o runner.model=mind runner.epochs=1 H.optimizer.learning_rate=0.01";
  result_of(rec("train" + mind));
  // By chance, it would be 0.01.
  EXPECT_GT(result_of(rec("infer" + mind))["epochs"][0]["recall"], 0.2);
}

TEST_F(Rec, ItPrintsPaddleRecsLinesAndScoresEveryRowInOrder) {
  put_config(slot_rows(81));
  const ProcessResult trained = attempt(rec("train -m dnn/config.yaml"));
  EXPECT_THAT(
      trained.errors,
      ContainsRegex(
          ":[0-9]{2},[0-9]{3} - INFO - epoch: 1, batch_id: 40, auc:[01]\\.[0-9]{6}, loss:[0-9.e-]+, "
          "avg_reader_cost: [0-9.]+ sec, avg_batch_cost: [0-9.]+ sec, avg_samples: 1.50000, ips: [0-9.]+ ins/s\n"));
  EXPECT_THAT(trained.errors,
              ContainsRegex("INFO - epoch: 1 done, auc: [01]\\.[0-9]{6},loss:[0-9.e-]+, epoch time: [0-9.]+ s\n"));
  const Json scored = result_of(rec("infer -m dnn/config.yaml --predictions p.txt"))["epochs"];
  EXPECT_THAT(column<int>(scored, "samples"), ElementsAre(81, 81));
  EXPECT_EQ(scored[1]["auc"], 1);
  const std::vector<std::string> predictions = lines_of("p.txt");
  ASSERT_EQ(predictions.size(), 81);
  result_of(rec("infer -m dnn/config.yaml --predictions q.txt -o runner.infer_batch_size=512"));
  const std::vector<std::string> at_once = lines_of("q.txt");
  for (int row = 0; row < 81; ++row) {
    EXPECT_EQ(std::stod(predictions[row]) > 0.5, row % 3 == 2) << row;
    EXPECT_NEAR(std::stod(predictions[row]), std::stod(at_once[row]), 1e-6);
  }
  EXPECT_THAT(read_file(folder_ / "out/report.html"),
              AllOf(HasSubstr("ROC curve of click"), HasSubstr("AUC by epoch")));
  EXPECT_THAT(refusal(rec("infer -m dnn/config.yaml --predictions dnn/data/rows.txt")), HasSubstr("that is the data"));
  EXPECT_THAT(refusal(rec("infer -m dnn/config.yaml --predictions dnn/config.yaml")),
              HasSubstr("the config or a checkpoint"));
  EXPECT_THAT(refusal(rec("infer -m dnn/config.yaml --predictions p.txt --report ./p.txt")),
              HasSubstr("name the same file"));
  result_of(rec("train -m dnn/config.yaml --stop-after 30"));
  put_config(slot_rows(10));
  EXPECT_THAT(refusal(rec("train -m dnn/config.yaml --resume")),
              HasSubstr("had read 30 batches of epoch 0, but the data now has 5"));
}

TEST_F(Rec, ItHasEventsTensorBoardAndCheckpointsInTheBackground) {
  const Json waiting = result_of(small("train", "waiting"));
  const Json result = result_of(small("train", "out", "runner.use_visual=True runner.async_checkpoints=True"));
  EXPECT_EQ(result["losses"], waiting["losses"]);
  for (const int epoch : {0, 1}) EXPECT_TRUE(model_file("out", epoch) == model_file("waiting", epoch)) << epoch;
  const std::vector<Json> steps = events_in(folder_ / "out", "step");
  ASSERT_FALSE(steps.empty());
  EXPECT_EQ(events_in(folder_ / "out", "checkpoint").size(), 2);
  EXPECT_TRUE(is_plotted(folder_ / "out/tb", steps.back().at("loss")));
}

TEST_F(Rec, AShortBatchTrainsAsItsRowsAloneWould) {
  put_config(slot_rows(5), "dlrm");
  const std::string words =
      "train -m dlrm/config.yaml --precision fp32 -o H.bot_layer_sizes=[16] H.top_layer_sizes=[8,2] "
      "runner.train_batch_size=";
  const Json exact = result_of(rec(words + "5")), padded = result_of(rec(words + "512"));
  EXPECT_EQ(padded["epochs"][0]["samples"], 5);
  for (const int step : {0, 1}) EXPECT_NEAR(padded["losses"][step], exact["losses"][step], 1e-4);
  EXPECT_EQ(result_of(rec(words + "2 runner.drop_last=True"))["epochs"][0]["samples"], 4);
  EXPECT_THAT(refusal(rec(words + "512 runner.drop_last=True")), HasSubstr("the data has 5 rows, and a batch has 512"));
}

TEST_F(Rec, ConfigsAreCheckedAndTheirFaultsNamed) {
  put_config(slot_rows(4) + "click:1 dense_feature:1 dense_feature:1 1:1 3:1 4:1\n");
  const auto with_words = [&](const std::string& more) { return rec("train -m dnn/config.yaml -o " + more); };
  EXPECT_THAT(refusal(with_words("runner.epoch=3 H.fc_size=[1] H.lazy_mode=True")),
              AllOf(HasSubstr("-o runner.epoch: dnn does not read this key; did you mean runner.epochs?"),
                    HasSubstr("did you mean hyper_parameters.fc_sizes?"),
                    HasSubstr("did you mean hyper_parameters.optimizer.lazy_mode?")));
  EXPECT_THAT(attempt(with_words("runner.colour_scheme=3")).errors,
              AllOf(HasSubstr("warning: -o runner.colour_scheme: dnn does not read this key"),
                    HasSubstr("rows.txt:5: slot 2: it is missing"),
                    HasSubstr("rows.txt:5: slot '4': the model has no such slot")));
  EXPECT_THAT(refusal(with_words("runner.use_gpu=True")), HasSubstr("scoria doctor"));
  EXPECT_THAT(refusal(with_words("runner.epochs=many")), HasSubstr("-o runner.epochs: expected a whole number from 1"));
  EXPECT_THAT(refusal(with_words("H.sparse_feature_dim=2.5")),
              HasSubstr("sparse_feature_dim: expected a whole number"));
  EXPECT_THAT(refusal(with_words("H.fc_sizes=[8,x]")), HasSubstr("[8,x] must list"));
  EXPECT_THAT(refusal(with_words("runner.train_data_dir=none")), HasSubstr("there is no dnn/none"));
  EXPECT_THAT(refusal(with_words("runner.epochs")), HasSubstr("expected KEY=VALUE"));
  put_config(slot_rows(4), "tisas");
  EXPECT_THAT(refusal(rec("train -m tisas/config.yaml")),
              AllOf(HasSubstr("'tisas'"), HasSubstr("dcn_v2, deepfefm, deepfm, dien")));
  EXPECT_EQ(result_of(rec("train -m tisas/config.yaml -o runner.model=deepfm"))["model"], "deepfm");
  EXPECT_THAT(refusal(rec("infer -m dnn/config.yaml")), HasSubstr("it holds the model deepfm, not dnn"));
  result_of(with_words("H.fc_sizes=[8,8]"));
  EXPECT_THAT(refusal(rec("infer -m dnn/config.yaml")), HasSubstr("fc_sizes = 8,8, not 8"));
  put(folder_ / "dnn/config.yaml", "runner:\n  epochs: [1\n");
  EXPECT_THAT(refusal(rec("train -m dnn/config.yaml")), ContainsRegex("config.yaml:[23]: not valid YAML"));
}

TEST_F(Rec, AUsersModelFileRuns) {
  put_config(slot_rows(60));
  const std::string model = R"(#include <scoria/rec.h>
using namespace scoria;
rec::Scores forward(Scope s, const rec::Batch& batch) {
  const rec::Embedding effects(s / "effects", batch.columns.ids, 1, {zeros});
  return rec::with_log_loss(sigmoid(effects(batch.ids).sum(1)), batch);
}
SCORIA_REC_MODEL(.rank = forward);
)";
  put(folder_ / "dnn/mine.cpp", model);
  const std::string words = " -m dnn/config.yaml -o runner.model=mine.cpp";
  EXPECT_EQ(result_of(rec("train" + words))["parameters"], 35);
  EXPECT_EQ(result_of(rec("infer" + words))["epochs"][1]["auc"], 1);
  put(folder_ / "dnn/mine.cpp", replace_all(model, "sigmoid(", "sigmoid(-"));
  EXPECT_THAT(refusal(rec("infer" + words)), HasSubstr("trained with another model than dnn/mine.cpp now holds"));
  put(folder_ / "dnn/mine.cpp", replace_all(model, "sum(1)", "sum(5)"));
  EXPECT_THAT(refusal(rec("train" + words)), HasSubstr("mine.cpp:5: sum"));
}

TEST_F(Rec, AResumedRunRepeatsEveryBit) {
  for (const std::string more : {"runner.shuffle=True H.dropout=0.2", "H.optimizer.lazy_mode=True",
                                 "runner.model=mind H.embedding_dim=8 H.hidden_size=8"}) {
    const Json whole = result_of(small("train", "whole", more));
    std::filesystem::remove_all(folder_ / "cut");
    // Within an epoch, at its end, and in the next.
    for (const char* steps : {"23", "50", "77"})
      EXPECT_EQ(result_of(small("train", "cut", more + " --resume --stop-after " + steps))["status"], "stopped");
    const Json resumed = result_of(small("train", "cut", more + " --resume"));
    EXPECT_TRUE(model_file("cut", 1) == model_file("whole", 1)) << more;
    for (const char* key : {"auc", "loss", "samples"}) EXPECT_EQ(resumed["epochs"][1][key], whole["epochs"][1][key]);
    EXPECT_FALSE(std::filesystem::exists(folder_ / "cut/resume"));
    EXPECT_THAT(refusal(small("train", "cut", more + " runner.seed=1 --resume")),
                HasSubstr("trained with runner.seed = 12345, not 1"));
  }
}

TEST_F(Rec, AnInterruptOrABadRowLosesNoTraining) {
  Process process(small("train", "out", "runner.epochs=1000000"), 600);
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder_ / "out/0"); }));
  process.send_signal(SIGINT);
  const ProcessResult stopped = process.wait();
  EXPECT_EQ(stopped.exit_code, 1);
  EXPECT_THAT(stopped.errors, HasSubstr("--resume continues the run"));

  put_config(slot_rows(40));
  put(folder_ / "dnn/data/second.txt", "click:1\n");
  const std::string words = "train -m dnn/config.yaml -o runner.epochs=1 runner.model_save_path=";
  EXPECT_THAT(refusal(rec(words + "mended")), HasSubstr("second.txt:1: "));
  put(folder_ / "dnn/data/second.txt", slot_rows(3));
  EXPECT_THAT(attempt(rec(words + "mended --resume")).errors, HasSubstr("resumed at epoch 0, batch 20"));
  result_of(rec(words + "clean"));
  EXPECT_TRUE(model_file("mended", 0) == model_file("clean", 0));
}

TEST_F(Rec, SavingHarmsNothingThatIsThere) {
  put(folder_ / "out/0/rec.pdparams", "theirs");
  EXPECT_THAT(refusal(small("infer", "out")), HasSubstr("PaddlePaddle's pickles"));
  result_of(small("train", "out", "runner.epochs=3"));
  EXPECT_EQ(read_file(folder_ / "out/0/rec.pdparams"), "theirs");
  const std::string before = model_file("out", 0);
  const std::string with_files = "train -m dnn/config.yaml -o H.sparse_feature_number=100000";
  put_config(slot_rows(4));
  const ProcessResult full = attempt(with_little_disk(rec(with_files), 1000));
  EXPECT_THAT(full.errors, HasSubstr("was not saved in out/0"));
  EXPECT_TRUE(full.exit_code == 1 && model_file("out", 0) == before);
  // A shorter run that overwrites leaves later epochs of the first behind.
  result_of(small("train", "out", "runner.epochs=1 --overwrite"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out/scoria-run.earlier-1"));
  EXPECT_THAT(column<int>(result_of(small("infer", "out", "runner.infer_end_epoch=3"))["epochs"], "epoch"),
              ElementsAre(0));
  put(folder_ / "out/0/checkpoint.json", R"({"format": 2})");
  EXPECT_THAT(refusal(small("infer", "out")), HasSubstr("from a newer Scoria"));
}

TEST_F(Rec, ARerunKeepsTheEarlierRunAsideWhereItCanGoOn) {
  put_config(slot_rows(20));
  const std::string train = "train -m dnn/config.yaml ";
  result_of(rec(train + "-o runner.model_save_path=whole"));
  result_of(rec(train + "--stop-after 13"));
  put(folder_ / "out/0/rec.pdparams", "theirs");
  put(folder_ / "out/7/model.safetensors", "a user's");
  EXPECT_THAT(attempt(rec(train + "--seed 1 --stop-after 1")).errors, HasSubstr("kept in out/scoria-run.earlier-1"));
  EXPECT_EQ(read_file(folder_ / "out/0/rec.pdparams"), "theirs");
  EXPECT_EQ(model_file("out/scoria-run.earlier-1", 7), "a user's");
  EXPECT_THAT(attempt(rec(train + "--resume -o runner.model_save_path=out/scoria-run.earlier-1")).errors,
              HasSubstr("resumed at epoch 1, batch 3"));
  EXPECT_TRUE(model_file("out/scoria-run.earlier-1", 1) == model_file("whole", 1));
  result_of(rec(train + "--seed 1 --resume"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out/scoria-run.earlier-2"));
}

TEST_F(Rec, ScoringReplacesOnlyItsOwnFiles) {
  put_config(slot_rows(6));
  result_of(rec("train -m dnn/config.yaml"));
  const std::string infer = "infer -m dnn/config.yaml --predictions mine.txt";
  put(folder_ / "mine.txt", "notes");
  EXPECT_THAT(refusal(rec(infer)), HasSubstr("--overwrite"));
  EXPECT_EQ(read_file(folder_ / "mine.txt"), "notes");
  result_of(rec(infer + " --overwrite"));
  put(folder_ / "out/report.html", "edited");
  for (int again = 0; again < 2; ++again) result_of(rec(infer));
  EXPECT_EQ(read_file(folder_ / "out/report.html.earlier-1"), "edited");
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out/report.html.earlier-2"));
}

TEST_F(Rec, ARecordThatContradictsItselfIsRefusedAsDamaged) {
  result_of(small("train", "out", "--stop-after 3"));
  const Path file = folder_ / "out/resume/checkpoint.json";
  const Json whole = Json::parse(read_file(file));
  for (const char* damage : {R"({"epochs": [{}]})", R"({"epochs": [{"epoch": 0}], "best_epoch": 0})",
                             R"({"pending_steps": -1})", R"({"pending_steps": 4})"}) {
    Json record = whole;
    record.update(Json::parse(damage));
    put(file, record.dump());
    EXPECT_THAT(refusal(small("train", "out", "--resume")), HasSubstr("checkpoint.json: damaged")) << damage;
  }
}

TEST_F(Rec, ALossThatIsNotFiniteStopsTheRunWithItsPlace) {
  put_config(slot_rows(4) + "click:0 dense_feature:3e38 dense_feature:3e38 1:1 2:1 3:1\n" + slot_rows(4), "deepfm");
  const ProcessResult result = attempt(rec("train -m deepfm/config.yaml"));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors, HasSubstr("epoch 0, batch 2 (rows up to deepfm/data/rows.txt:6): the loss is "));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out/0"));
}

TEST_F(Rec, EarlyStoppingKeepsTheBestEpochForScoring) {
  const std::string more = "runner.epochs=40 runner.early_stop_patience=2 H.optimizer.learning_rate=0.01";
  const Json trained = result_of(small("train", "out", more));
  const int best = trained["best_epoch"];
  ASSERT_EQ(trained["epochs"].size(), best + 3);
  for (const Json& epoch : trained["epochs"])
    EXPECT_LE(epoch["validation"]["auc"], trained["epochs"][best]["validation"]["auc"]);
  const Json scored = result_of(small("infer", "out", more))["epochs"];
  EXPECT_THAT(column<int>(scored, "epoch"), ElementsAre(best));
  EXPECT_EQ(scored[0]["auc"], trained["epochs"][best]["validation"]["auc"]);
}

TEST_F(Rec, RanksShardALargeTableAndResumeUnderAnotherCount) {
  const std::string large = "H.sparse_feature_number=20001 runner.epochs=1 ";
  const Json alone = result_of(small("train", "alone", large));
  const Json cut = result_of(small("train", "ranks", large + "--ngpu 3 --stop-after 21"));
  EXPECT_LT(cut["peak_memory_mb"], 0.45 * alone["peak_memory_mb"].get<double>());
  const Json resumed = result_of(small("train", "ranks", large + "--ngpu 2 --resume"));
  EXPECT_NEAR(resumed["epochs"][0]["loss"], alone["epochs"][0]["loss"], 1e-5);
  for (const char* ranks : {"1", "2"}) {
    EXPECT_NEAR(result_of(small("infer", "ranks", large + "--ngpu " + ranks))["epochs"][0]["loss"],
                alone["epochs"][0]["validation"]["loss"], 1e-4);
  }
  const auto sent = [&](const std::string& rows) {
    return result_of(rec("plan --ngpu 8 -o H.sparse_feature_number=" + rows))["bytes_sent"];
  };
  EXPECT_EQ(sent("100000"), sent("100000000"));
}

}  // namespace
}  // namespace scoria
