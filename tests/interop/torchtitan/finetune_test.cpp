// Chat, LoRA and the dense families, against what tests/peers/store_families.py has stored from transformers and peft.
#include <fcntl.h>
#include <unistd.h>

#include "base/hash.h"
#include "interop/torchtitan/published.h"
#include "support/emulation.h"
#include "support/loopback_server.h"
#include "train/stored_tensors.h"

namespace scoria {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

class FineTuning : public PublishedModel {
 protected:
  // In place of the Llama, with its tokenizer.
  Json use(const std::string& family) {
    std::filesystem::copy(stored_ / family, folder_ / "model",
                          std::filesystem::copy_options::overwrite_existing | std::filesystem::copy_options::recursive);
    std::filesystem::remove(folder_ / "model/generation_config.json");
    std::filesystem::remove(folder_ / "model/model.safetensors.index.json");
    for (const char* file : {"chat.jsonl", "chat.jinja"}) std::filesystem::copy(stored_ / file, folder_ / file);
    return parse_json(read_file(stored_ / "expected.json"))[family];
  }
  // So that both sides start from the same ones.
  void add_adapters(const std::string& family) const {
    std::filesystem::copy(stored_ / (family + ".adapters.safetensors"), folder_ / "model");
  }

  // The three conversations fill two rows, with unequal numbers of targets.
  Command chat(const std::string& more = "") const {
    return command(
        "finetune model --data chat.jsonl --model.chat_template chat.jinja --seq-len 40 --steps 4 --precision fp32 "
        "--out run --optimizer.lr 0.01 --optimizer.beta2 0.95 --optimizer.weight_decay 0.1 --training.no_shuffle "
        "--lr_scheduler.warmup_steps 0 --lr_scheduler.decay_ratio 0 --training.global_batch_size 2 " +
        more);
  }
  Values logits_from(const std::string& model) const {
    result_of(command("sample " + model + " --chat --prompt by --tokens 1 --precision fp32 --save-logits logits"));
    return tensors_in(folder_ / "logits")["logits"];
  }

  const Path stored_ = source_directory() / "tests/interop/torchtitan/families";
  const std::string lora_ = "--lora.rank 2 --lora.alpha 6 ";
};

class DenseFamily : public FineTuning, public testing::WithParamInterface<const char*> {};

TEST_P(DenseFamily, TrainsExportsAndGeneratesAsTransformersDoes) {
  const Json expected = use(GetParam()), ours = result_of(tune("--checkpoint.no_enable"));
  EXPECT_THAT(ours["losses"], IsWithin(1e-4, expected["losses"]));
  EXPECT_THAT(ours["grad_norms"], IsWithin(1e-4, expected["grad_norms"]));
  result_of(command("export model --out copy"));
  EXPECT_EQ(tensors_in(folder_ / "copy/model.safetensors"), tensors_in(folder_ / "model/model.safetensors"));
  Command sample = command("sample copy --precision fp32 --tokens 8 --temperature 0 --save-logits logits --prompt");
  sample.arguments.push_back(expected_["prompt"]);
  EXPECT_EQ(result_of(sample)["ids"], expected["ids"]);
  const Values logits = tensors_in(folder_ / "logits")["logits"], last = expected["last_logits"];
  EXPECT_THAT(Values(logits.end() - std::ssize(last), logits.end()), Pointwise(DoubleNear(1e-4), last));
}

TEST_P(DenseFamily, LoraOnPackedConversationsHasTheLossesOfPeftAndMergesToTheSameModel) {
  const Json expected = use(GetParam());
  add_adapters(GetParam());
  result_of(chat(lora_ + "--checkpoint.create_seed_checkpoint --job.dump_folder seed"));
  EXPECT_THAT(result_of(chat(lora_))["losses"], IsWithin(1e-4, expected["lora"]));
  // A new job starts from the merged weights, and its first loss is that of the adapters apart.
  result_of(command("export seed --out merged"));
  std::filesystem::remove_all(folder_ / "model");
  std::filesystem::rename(folder_ / "merged", folder_ / "model");
  EXPECT_NEAR(result_of(chat("--job.dump_folder again"))["losses"][0], expected["lora"][0], 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Published, DenseFamily, testing::Values("qwen2", "mistral", "gemma3", "gpt2"),
                         [](const auto& one) { return one.param; });

TEST_F(FineTuning, EachTargetWeighsTheSameAcrossMicroBatchesAndRanks) {
  const Json expected = use("qwen2")["chat"];
  for (const char* layout : {"--training.local_batch_size 1", "--training.local_batch_size 1 --ngpu 2"})
    EXPECT_THAT(result_of(chat(layout + std::string(" --checkpoint.no_enable")))["losses"], IsWithin(1e-4, expected));
}

TEST_F(FineTuning, FrozenWeightsHaveNoStateAndAdaptersResumeAndExport) {
  const Json expected = use("mistral");
  const NamedValues base = tensors_in(folder_ / "model/model.safetensors");
  add_adapters("mistral");
  result_of(chat(lora_ + "--training.steps 2"));
  EXPECT_THAT(refusal(chat("--lora.rank 2")), HasSubstr("it was trained with the LoRA keys"));
  EXPECT_THAT(refusal(chat()), HasSubstr("it was trained with the LoRA keys"));
  EXPECT_THAT(result_of(chat(lora_ + "--ngpu 2 --parallelism.tensor_parallel_degree 2"))["losses"],
              IsWithin(1e-4, expected["lora"]));
  const StoredTensors saved(step("run", 4));
  for (const std::string& name : saved.names()) {
    if (name.find("lora_") != std::string::npos || name.ends_with(".step")) continue;
    ASSERT_TRUE(base.contains(name)) << name;
    const std::string bytes = bytes_of(saved.source(name, DType::f32));
    EXPECT_EQ(load_element(DType::f32, bytes.data(), 3), base.at(name)[3]) << name;
  }
  result_of(command("export run"));
  EXPECT_THAT(logits_from("run/export"), Pointwise(DoubleNear(1e-6), logits_from("run")));
  result_of(command("export run --format peft"));
  const Json config = parse_json(read_file(folder_ / "run/adapter/adapter_config.json"));
  EXPECT_EQ(config["lora_alpha"], 6);
  EXPECT_EQ(config["target_modules"].size(), 14);
  EXPECT_EQ(tensors_in(folder_ / "run/adapter/adapter_model.safetensors").size(), 28);
  EXPECT_THAT(refusal(command("export run --format peft --out run/export")), HasSubstr("holds a whole model"));
  EXPECT_THAT(refusal(chat("--lora.target_modules qproj --job.dump_folder b")), HasSubstr("ends in 'qproj'"));
}

TEST_F(FineTuning, APromptGetsTheSameTextInAnyBatchAndEndsAtAStop) {
  use("gemma3");
  write_file(folder_ / "prompts.txt",
             "by\nthe tide turns by grey stones, and by the tide the grey stones turn\n\nthe\n", false);
  const std::string words = "sample model --precision fp32 --tokens 20 --top-p 0.9 ";
  const Json alone = result_of(command(words + "--prompts prompts.txt --batch-size 1"))["samples"];
  ASSERT_EQ(alone.size(), 3);
  EXPECT_EQ(result_of(command(words + "--prompts prompts.txt --batch-size 2"))["samples"], alone);
  const std::string whole = alone[0]["completion"];
  const size_t letter = whole.find_first_of("abcdefghijklmnopqrstuvwxyz", 3);
  ASSERT_NE(letter, std::string::npos) << whole;
  const Json stopped = result_of(command(words + "--prompt by --stop [a,b] --stop " + whole[letter]));
  EXPECT_EQ(stopped["completion"], whole.substr(0, whole.find(whole[letter])));
  EXPECT_EQ(stopped["ending"], "stop");
}

// The sampled logits come through the caches, and the scores from whole rows.
TEST_F(FineTuning, ScoresAreThoseOfTheSampledLogits) {
  use("mistral");
  const auto loss_after = [&](const std::string& prompt, int32_t next) {
    Command sample = command("sample model --precision fp32 --tokens 1 --save-logits logits --prompt");
    sample.arguments.push_back(prompt);
    result_of(sample);
    const Values logits = tensors_in(folder_ / "logits")["logits"];
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit);
    return std::log(sum) - logits[next];
  };
  write_file(folder_ / "text.txt", "zq", false);
  const Json ids = result_of(command("tokenize text.txt --tokenizer model"))["ids"];
  ASSERT_EQ(ids.size(), 2);
  const Json scores = result_of(command("eval model --text text.txt --precision fp32"));
  const double nats = loss_after("", ids[0]) + loss_after("<|open|>z", ids[1]);
  EXPECT_NEAR(scores["loss"], nats / 2, 1e-5);
  EXPECT_NEAR(scores["bits_per_byte"], nats / 2 / std::log(2), 1e-5);
  // With one choice the start of the other, the shorter is the likelier.
  write_file(folder_ / "rows.jsonl",
             R"({"question": "by", "choices": ["z", "zq"], "answer": "A"})"
             "\n"
             R"({"ctx": "by", "endings": ["qq", "q"], "label": "1"})"
             "\n"
             R"({"query": "by", "choices": ["z", "zq"], "gold": 1})",
             false);
  EXPECT_NEAR(result_of(command("eval model --choices rows.jsonl --precision fp32"))["acc"], 2.0 / 3, 1e-9);
  edit("rows.jsonl", "\"A\"", "\"C\"");
  EXPECT_THAT(refusal(command("eval model --choices rows.jsonl")), HasSubstr("rows.jsonl:1: its answer \"C\" is none"));
}

TEST_F(FineTuning, NothingGoesBeforeAPromptOfGpt2) {
  use("gpt2");
  edit("model/tokenizer.json", "<|close|>", "<|endoftext|>");
  edit("model/config.json", R"("bos_token_id": 1)", R"("bos_token_id": 2)");
  write_file(folder_ / "model/tokenizer_config.json", "{}", false);
  EXPECT_EQ(result_of(command("sample model --prompt z --tokens 1"))["prompt_ids"].size(), 1);
}

TEST_F(FineTuning, AHubIdIsFetchedOnceAndATokenizerComesWithoutTheWeights) {
  const std::string commit(40, 'c'), files = "/owner/tiny/resolve/" + commit + "/";
  Json tree = Json::array();
  for (const Path& file : std::filesystem::directory_iterator(folder_ / "model"))
    tree.push_back(
        {{"path", file.filename()}, {"size", file_size(file)}, {"oid", digest(read_file(file)) + "00000000"}});
  LoopbackServer hub([&](const std::string& request) {
    const std::string path = split(request, ' ').at(1);
    if (path == "/api/models/owner/tiny/revision/main") return http_response("200 OK", to_text({{"sha", commit}}));
    if (path == "/api/models/owner/tiny/tree/main") return http_response("200 OK", to_text(tree));
    if (!path.starts_with(files)) return http_response("404 Not Found", "");
    return http_response("200 OK", read_file(folder_ / "model" / path.substr(files.size())));
  });
  const auto using_hub = [&](const std::string& words, const char* offline = "0") {
    return with(command(words), {{"HF_HUB_CACHE", folder_ / "hub"},
                                 {"HF_ENDPOINT", hub.url()},
                                 {"HF_HUB_OFFLINE", offline},
                                 {"no_proxy", "127.0.0.1"}});
  };
  EXPECT_EQ(result_of(using_hub("tokenize job.toml --tokenizer owner/tiny")),
            result_of(command("tokenize job.toml --tokenizer model")));
  EXPECT_THAT(hub.requests(), testing::Not(HasSubstr("safetensors")));
  EXPECT_THAT(refusal(using_hub("sample owner/tiny", "1")), HasSubstr("HF_HUB_OFFLINE is set"));
  const Json expected = result_of(command("sample model --tokens 5"));
  EXPECT_EQ(result_of(using_hub("sample owner/tiny --tokens 5")), expected);
  const std::string asked = hub.requests();
  EXPECT_EQ(result_of(using_hub("sample owner/tiny --tokens 5")), expected);
  EXPECT_EQ(hub.requests(), asked);
  EXPECT_THAT(run_process(using_hub("sample owner/other"), 60).errors, HasSubstr("Check the name"));
}

TEST_F(FineTuning, ATerminalGetsTheSameTextAndNothingOfAStop) {
  const Descriptor terminal(::posix_openpt(O_RDWR | O_NOCTTY));
  ASSERT_EQ(::unlockpt(terminal.get()), 0);
  const std::string words = "sample model --precision fp32 --prompt by --temperature 0.7 --seed 3 --tokens 60";
  const std::string whole = result_of(command(words))["completion"];
  Command sample = command(words);
  const auto pair = std::adjacent_find(whole.begin() + std::ssize(whole) / 2, whole.end(),
                                       [](char a, char b) { return a >= 'a' && b >= 'a'; });
  ASSERT_NE(pair, whole.end());
  sample.arguments.insert(sample.arguments.end(), {"--stop", std::string(pair, pair + 2)});
  const std::string piped = run_process(sample, 300).output;
  ASSERT_LT(piped.size(), whole.size() + std::strlen("by\n"));
  sample.arguments.insert(sample.arguments.begin(), {"sh", "-c", R"(exec "$@" >"$0")", ::ptsname(terminal.get())});
  ASSERT_EQ(run_process(sample, 300).exit_code, 0);
  std::string shown;
  for (char letter = 0; ::read(terminal.get(), &letter, 1) == 1;) shown += letter;
  EXPECT_EQ(replace_all(shown, "\r\n", "\n"), piped);
}

TEST_F(FineTuning, EmulatedGpusGenerateAsTheCpuDoes) {
  use("gemma3");
  write_file(folder_ / "prompts.txt", "by\nthe tide turns by grey stones\nthe\n", false);
  const std::string words =
      "sample model --precision fp32 --tokens 6 --temperature 0 --prompts prompts.txt --batch-size 2";
  const Json expected = result_of(command(words))["samples"];
  for (const std::string& target : is_full_run() ? Arguments{"gfx1100", "gfx942", "sm_80"} : Arguments{"gfx1100"})
    EXPECT_EQ(result_of(with(command(words + " --device " + (target.starts_with("gfx") ? "hip:0" : "cuda:0")),
                             emulating(target)))["samples"],
              expected)
        << target;
}

// Those are the rows that it trains on, so what it scores after a step is the next step's loss.
TEST_F(FineTuning, ValidationScoresTheLearntTokensOfConversations) {
  use("qwen2");
  write_file(folder_ / "same.jsonl", read_file(folder_ / "chat.jsonl"), false);
  const Json ours =
      result_of(chat("--validation.dataset_path same.jsonl --validation.freq 1 --validation.local_batch_size 1"));
  const std::vector<Json> scored = events("run", "validation");
  ASSERT_EQ(scored.size(), 4);
  for (int step = 0; step < 3; ++step) EXPECT_NEAR(scored[step]["loss"], ours["losses"][step + 1], 1e-5);
}

}  // namespace
}  // namespace scoria
