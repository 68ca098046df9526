// A job that needs no file: its keys have values that suit a published model.
#include "cli/job_flags.h"
#include "engine/device/world.h"
#include "fleet/ranks.h"
#include "interop/huggingface/hub.h"
#include "interop/torchtitan/commands.h"

namespace scoria::cli {
namespace {

class Finetune final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("model", model_, "A Hugging Face model's folder or id");
    flags.required("--data", request_.data, "Conversations or text: JSON Lines, JSON, Parquet or plain, or a folder");
    flags.option("--out", out_, "The run's folder. The same command goes on from its checkpoint (default: finetuned)");
    flags.flag("--lora", adapts_, "Train only low-rank adapters, on all linear layers of the blocks");
    flags.option("--epochs", epochs_, "Passes over the data (default: 1)");
    flags.option("--steps", request_.steps, "Steps, in place of epochs");
    flags.option("--seq-len", request_.seq_len, "The context (default: what the conversations need, up to 2048)");
    flags.option("--seed", request_.seed, "For the adapters' first values (default: 42)");
    device_.declare(flags, {"fp16", "int16"});
    job_.declare(flags, "Start this many ranks here", /*offers_recipes=*/false);
    flags.overwrite();
    flags.encoding();
    flags.example("finetune HuggingFaceTB/SmolLM2-135M-Instruct --data chat.jsonl --lora --out tuned");
  }

  void take_words(std::vector<std::string>& words) override {
    words_ = words;
    job_.take_overrides(words);
  }

  ExitStatus run() override {
    suggest_keys();
    const int ranks = job_.ranks().value_or(1);
    if (ranks == 1 || is_launched_rank()) return ReportingCommand::run();
    torchtitan::Job job(job_.config(request_, out_), ranks);
    const torchtitan::Dataset data(job);  // To refuse before any rank starts.
    return run_local_ranks({ranks, device_.device, words_});
  }

  void suggest_keys() {
    constexpr int64_t kLongestContext = 2048, kWidthThatRecomputes = 2048;
    const Path folder = std::filesystem::absolute(huggingface::model_place(model_));
    if (!huggingface::is_model_folder(folder))
      refuse("{}: it is no folder with a config.json; scoria export makes one of a job's checkpoint", model_);
    const huggingface::Architecture model = huggingface::architecture_in(folder / "config.json");
    const bool has_steps = request_.steps || job_.has("training.steps");
    if (epochs_ && has_steps) refuse("give --epochs or --steps, not both");
    if (!has_steps) job_.suggest("training.epochs", fmt::format("{}", epochs_.value_or(1)));
    if (!request_.seq_len && !job_.has("training.seq_len")) {
      job_.suggest("training.fit_seq_len", "true");
      job_.suggest("training.seq_len", std::to_string(std::min(model.reach(), kLongestContext)));
    }
    if (adapts_) job_.suggest("lora.rank", "8");
    if (job_.has("validation.dataset_path")) job_.suggest("validation.enable", "true");
    for (const auto& [key, value] : std::initializer_list<std::pair<const char*, std::string>>{
             {"job.description", model_},
             {"model.flavor", folder},
             {"model.hf_assets_path", folder},
             {"checkpoint.initial_load_path", folder},
             {"checkpoint.enable", "true"},
             {"checkpoint.keep_latest_k", "2"},
             {"optimizer.lr", job_.adapters().rank > 0 ? "2e-4" : "2e-5"},
             {"optimizer.beta2", "0.999"},
             {"optimizer.weight_decay", "0"},
             {"lr_scheduler.warmup_ratio", "0.03"},
             {"training.local_batch_size", "2"},
             {"training.shuffle", "true"},
             {"validation.local_batch_size", "2"},
             {"validation.seq_len",
              std::to_string(request_.seq_len.value_or(std::min(model.reach(), kLongestContext)))},
             {"validation.freq", "100"},
             {"activation_checkpoint.mode", model.dim >= kWidthThatRecomputes ? "full" : "none"}})
      job_.suggest(key, value);
    if (torchtitan::first_row_of(job_.config(request_, out_)).is_conversation)
      job_.suggest("training.dataset_format", "chat");
  }

  Outcome produce() override {
    return produce_as_rank(job_.ranks(), [&] {
      torchtitan::Job job(job_.config(request_, out_), job_.ranks().value_or(World::current().size()));
      const torchtitan::Dataset data(job);
      return torchtitan::train_job(job, data, device_.precision, *device_.open_for_rank());
    });
  }

  std::string model_, out_ = "finetuned";
  text::RunRequest request_;
  std::optional<double> epochs_;
  bool adapts_ = false;
  DeviceFlags device_;
  JobFlags job_;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<CliCommand> finetune_command() { return std::make_unique<Finetune>(); }

}  // namespace scoria::cli
