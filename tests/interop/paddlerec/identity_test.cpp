// Weights are used only as they were meant, and a config acts as it does in PaddleRec.
#include "interop/paddlerec/config.h"
#include "interop/paddlerec/fixture.h"

namespace scoria {
namespace {

class RecIdentity : public RecRuns {
 protected:
  // Both verbs, on the fixture's config.
  Command train(const std::string& more = "") const { return rec("train -m dnn/config.yaml " + more); }
  Command infer(const std::string& more = "") const { return rec("infer -m dnn/config.yaml " + more); }

  static std::string flipped(const std::string& rows) {
    return replace_all(replace_all(replace_all(rows, "click:0", "X"), "click:1", "click:0"), "X", "click:1");
  }
};

TEST_F(RecIdentity, OtherHyperparametersAreRefusedAndUnnamedOnesAreTheCheckpoints) {
  put_config(slot_rows(20));
  const std::string deepfm = "-o runner.model=deepfm ";
  result_of(train(deepfm + "H.first_order_scale=10"));
  const Json scored = result_of(infer(deepfm + "H.first_order_scale=10.0 H.dropout=0.5"))["epochs"][1];
  EXPECT_EQ(result_of(infer(deepfm))["epochs"][1]["loss"], scored["loss"]);
  EXPECT_THAT(refusal(infer(deepfm + "H.first_order_scale=1 runner.hash_ids=True")),
              HasSubstr("runner.hash_ids = false, not true; hyper_parameters.first_order_scale = 10, not 1"));
  EXPECT_THAT(refusal(train(deepfm + "runner.model_init_path=out/1")), HasSubstr("first_order_scale = 10, not 1"));
  EXPECT_EQ(result_of(train(deepfm + "runner.epochs=3 --resume"))["num_steps"], 30);
}

TEST_F(RecIdentity, RowsOfAnotherConversionAreRefused) {
  std::string rows;
  for (int row = 0; row < 30; ++row) rows += fmt::format("s{},{}\n", row % 3, row % 3 / 2);
  put(folder_ / "first.csv", "shop,bought\n" + rows);
  put(folder_ / "second.csv", "shop,bought\ns2,1\n" + rows);
  for (const char* name : {"first", "second"})
    result_of(rec(fmt::format("convert {0}.csv --label bought --out {0}", name)));
  for (const char* name : {"first", "second"})
    result_of(rec(fmt::format("convert second.csv --like {0} --out like_{0}", name)));
  const std::string words = " -m first/config.yaml -o runner.epochs=1 ";
  result_of(rec("train" + words));
  result_of(rec("infer" + words + "runner.test_data_dir=like_first"));
  for (const char* other : {"second/test", "like_second/part-0.txt"})
    EXPECT_THAT(refusal(rec("infer" + words + "runner.test_data_dir=" + other)), HasSubstr("another columns.json"));
  EXPECT_THAT(refusal(rec("train" + words + "runner.validation_data_dir=second/test")),
              HasSubstr("another columns.json"));
}

TEST_F(RecIdentity, RawCriteoIsScoredWithTheHashThatItWasTrainedWith) {
  put_config("1" + std::string(39, '\t') + "a\n0" + std::string(39, '\t') + "b\n");
  const std::string sizes = "-o H.sparse_inputs_slots=27 H.dense_input_dim=13 ";
  Command piped = train(sizes + "runner.train_reader_path=criteo_reader");
  piped.arguments.emplace_back("runner.pipe_command=python models/rank/dnn/benchmark_reader.py");
  result_of(piped);
  EXPECT_THAT(refusal(infer(sizes)), HasSubstr("hashes with Python 2's hash, but that of the model's training rows"));
  result_of(infer(sizes + "runner.infer_reader_path=benchmark_reader"));
}

TEST_F(RecIdentity, ResumingRefusesRowsThatHaveChanged) {
  // Within the first epoch, at its end, and in the next.
  for (const char* steps : {"3", "10", "13"}) {
    put_config(slot_rows(20));
    result_of(train(fmt::format("--stop-after {}", steps)));
    put_config(flipped(slot_rows(20)));
    EXPECT_THAT(refusal(train("--resume")), HasSubstr("have changed since it was saved")) << steps;
  }
  put_config(slot_rows(20));
  put(folder_ / "held.txt", slot_rows(6));
  result_of(train("-o runner.validation_data_dir=held.txt"));
  put(folder_ / "held.txt", flipped(slot_rows(6)));
  EXPECT_THAT(refusal(train("--resume -o runner.validation_data_dir=held.txt runner.epochs=3")),
              HasSubstr("the validation files have changed"));
}

TEST_F(RecIdentity, PythonThatIsNotPaddleRecsOwnIsRefused) {
  put_config(slot_rows(4));
  EXPECT_THAT(refusal(train("-o runner.train_reader_path=mine")), HasSubstr("'mine' is none of PaddleRec's readers"));
  put(folder_ / "dnn/net.py", "class Mine: pass\n");
  EXPECT_THAT(refusal(train()), HasSubstr("dnn/net.py: it differs from PaddleRec's own"));
  result_of(train("-o runner.model=dnn"));
  put(folder_ / "dnn/criteo_reader.py", "class Mine: pass\n");
  const std::string reader = "-o runner.model=dnn runner.infer_reader_path=criteo_reader";
  EXPECT_THAT(refusal(infer(reader)), HasSubstr("dnn/criteo_reader.py: it differs"));
  result_of(infer(reader + " runner.ignore_python=True"));
}

TEST_F(RecIdentity, KeysMeanWhatTheyDoInPaddleRec) {
  put_config(slot_rows(4), "dcn_v2");
  const auto planned = [&](const std::string& more) {
    return result_of(rec("plan -m dcn_v2/config.yaml -o H.sparse_feature_dim=2 " + more));
  };
  // The table, the dense values' embedding, two full cross layers, one hidden layer, and an output that sees both.
  EXPECT_EQ(planned("")["parameters"], 70 + 12 + 2 * 110 + 88 + 19);
  EXPECT_EQ(planned("H.is_Stacked=1 H.use_low_rank_mixture=off")["parameters"], 70 + 12 + 2 * 110 + 88 + 9);
  EXPECT_EQ(planned("runner.use_fleet=True runner.train_batch_size=8 --ngpu 2")["flops"],
            planned("runner.train_batch_size=16 --ngpu 2")["flops"]);

  const auto is_lazy = [](const std::vector<std::string>& overrides) {
    return paddlerec::Config("", overrides).flag("hyper_parameters.optimizer.lazy_mode");
  };
  EXPECT_FALSE(is_lazy({"runner.sync_mode=async"}));
  EXPECT_TRUE(is_lazy({"runner.reader_type=DataLoader"}));
  EXPECT_TRUE(is_lazy({"hyper_parameters.optimizer.adam_lazy_mode=1"}));
  EXPECT_FALSE(is_lazy({"runner.reader_type=DataLoader", "hyper_parameters.optimizer.lazy_mode=0"}));
  EXPECT_THAT(error_of([&] { is_lazy({"runner.reader_type=QueueDataset", "runner.sync_mode=geo"}); }),
              HasSubstr("no parameter server"));
}

}  // namespace
}  // namespace scoria
