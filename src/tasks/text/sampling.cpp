#include "tasks/text/sampling.h"

#include "base/console.h"
#include "base/outputs.h"
#include "base/text.h"
#include "data/chat.h"
#include "data/records.h"
#include "data/text_reader.h"
#include "data/unicode.h"
#include "tasks/text/drawing.h"
#include "tasks/text/predictor.h"

namespace scoria::text {
namespace {

constexpr const char* kLogitsRole = "sampled logits";

struct Completion {
  Json given;                // The prompt's text, or its row.
  std::vector<int32_t> ids;  // The prompt's, and then those drawn.
  int64_t prompt_tokens;
  std::string bytes;
  size_t printed = 0;
  const char* ending = nullptr;  // "length", "end" or "stop", once it has ended.

  int64_t drawn() const { return std::ssize(ids) - prompt_tokens; }
};

class PromptReader {
 public:
  PromptReader(const Tokenizer& tokenizer, const SampleOptions& options) : tokenizer_(tokenizer), options_(options) {}

  std::vector<Completion> all() {
    const Path file = options_.prompts_file;
    if (file.empty()) {
      add(options_.prompt);
    } else if (holds_records(file)) {
      for_each_record(file, [&](const Json& record) { return add(record); });
    } else {
      TextReader lines(file);
      while (const std::optional<std::string_view> line = lines.next_whole_line(kMostSettingsBytes)) {
        if (!trimmed(*line).empty()) add(*line);
      }
    }
    if (completions_.empty()) refuse("{}: it has no prompt", file.string());
    return std::move(completions_);
  }

 private:
  bool add(const Json& given) {
    const Json& text = given.is_string() ? given : first_of(given, {"prompt", "question", "text"});
    if (text.is_string() && !is_utf8(text.get_ref<const std::string&>())) refuse("the prompt is not valid UTF-8");
    const std::vector<int32_t> ids = options_.is_chat || !text.is_string() || given.contains("messages")
                                         ? of_chat(given.is_string() ? Json{{"prompt", given}} : given)
                                         : of_text(text);
    completions_.push_back({given, ids, std::ssize(ids)});
    return true;
  }

  std::vector<int32_t> of_text(const std::string& text) const {
    std::vector<int32_t> ids = tokenizer_.encode(text);
    // A chat template may have written it already.
    if (!options_.end_tokens || ids.empty() || (tokenizer_.vocabulary().begins_prompts && ids[0] != tokenizer_.bos()))
      ids.insert(ids.begin(), tokenizer_.bos());
    return ids;
  }

  // A row of training data loses its last answer.
  std::vector<int32_t> of_chat(const Json& record) {
    Json conversation = conversation_in(record);
    Json& messages = conversation["messages"];
    if (messages.size() > 1 && messages.back()["role"] == "assistant") messages.erase(messages.size() - 1);
    if (!options_.system.empty() && messages[0]["role"] != "system")
      messages.insert(messages.begin(), Json{{"role", "system"}, {"content", repair_utf8(options_.system)}});
    if (!chat_) chat_.emplace(tokenizer_);
    std::vector<int32_t> ids = chat_->prompt(conversation);
    if (ids.empty()) refuse("the chat template makes no text of it");
    return ids;
  }

  const Tokenizer& tokenizer_;
  const SampleOptions& options_;
  std::optional<ChatTemplate> chat_;
  std::vector<Completion> completions_;
};

class Sampler {
 public:
  Sampler(const StoredModel& model, const SampleOptions& options)
      : model_(model), options_(options), all_(PromptReader(model.tokenizer, options).all()) {}

  Outcome run(Device& device) {
    std::vector<int64_t> lengths;
    lengths.reserve(all_.size());
    for (const Completion& one : all_) lengths.push_back(one.prompt_tokens);
    if (const int64_t longest = std::ranges::max(lengths); longest > model_.settings.seq_len)
      warn("a prompt has {} tokens, of which the model reads the last {}", longest, model_.settings.seq_len);
    Predictor predictor(model_, lengths, options_.tokens, std::min(options_.batch_size, std::ssize(all_)), device);
    if (streams() && !options_.is_chat) print_result(options_.prompt);
    if (options_.tokens > 0) complete_all(predictor);
    if (!options_.logits_file.empty()) {
      write_safetensors(
          options_.logits_file,
          {source_of({"logits", DType::f32, {all_[0].drawn(), model_.settings.vocab}}, std::move(saved_logits_))}, {});
      remember_output(options_.logits_file, kLogitsRole);
    }
    return outcome();
  }

 private:
  struct Slot {
    Completion* completion = nullptr;
    std::optional<std::mt19937_64> random;
  };

  bool streams() const { return options_.streams && options_.prompts_file.empty(); }

  // A row that falls free takes the next prompt. Each prompt has draws of its own, whatever the batch.
  void complete_all(Predictor& predictor) {
    std::vector<Slot> slots(predictor.rows());
    for (size_t next = 0;;) {
      std::vector<std::span<const int32_t>> texts(slots.size());
      bool reads_prompt = false;
      for (int64_t row = 0; row < predictor.rows(); ++row) {
        if (slots[row].completion == nullptr && next < all_.size()) {
          slots[row] = {&all_[next], std::mt19937_64(options_.seed + next)};
          predictor.clear(row);
          ++next;
          reads_prompt = true;
        }
        if (slots[row].completion != nullptr) texts[row] = slots[row].completion->ids;
      }
      if (std::ranges::all_of(texts, &std::span<const int32_t>::empty)) return;
      const Stopwatch watch;
      predictor.predict(texts);
      for (int64_t row = 0; row < predictor.rows(); ++row) {
        if (slots[row].completion != nullptr) extend(slots[row], predictor.logits(row));
      }
      (reads_prompt ? prompt_seconds_ : decode_seconds_) += watch.seconds();
    }
  }

  void extend(Slot& slot, std::span<const float> logits) {
    Completion& one = *slot.completion;
    if (!options_.logits_file.empty())
      saved_logits_.append(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
    const int32_t id = draw(logits, one.ids, model_.tokenizer, options_, *slot.random);
    one.ids.push_back(id);
    const size_t before = one.bytes.size();
    one.bytes += model_.tokenizer.decode({&id, 1});
    if (one.drawn() == options_.tokens) one.ending = "length";
    if (options_.end_tokens && std::ranges::count(*options_.end_tokens, id) > 0) one.ending = "end";
    size_t stop = std::string::npos, held = 0;
    for (const std::string& text : options_.stops) {
      stop = std::min(stop, one.bytes.find(text, before - std::min(before, text.size())));
      held = std::max(held, text.size() - 1);
    }
    if (stop != std::string::npos) {
      one.bytes.erase(stop);
      one.ending = "stop";
    }
    if (streams()) print_up_to(one, one.bytes.size() - std::min(held, one.bytes.size()));
    if (one.ending != nullptr) slot.completion = nullptr;
  }

  // A character may come in several tokens.
  static void print_up_to(Completion& one, size_t end) {
    const size_t first = one.printed;
    while (one.printed < end) {
      const int length = character_length(std::string_view(one.bytes).substr(one.printed, end - one.printed));
      if (length < 0 && one.printed - length >= end) break;
      one.printed += std::abs(length);
    }
    print_result(repair_utf8(std::string_view(one.bytes).substr(first, one.printed - first)));
  }

  Outcome outcome() const {
    Json results = Json::array();
    std::string lines;
    for (const Completion& one : all_) {
      const std::string completion = repair_utf8(one.bytes);
      const bool continues = one.given.is_string() && !options_.is_chat;
      results.push_back({{"text", (continues ? one.given.get<std::string>() : "") + completion},
                         {"completion", completion},
                         {"ids", std::vector(one.ids.begin() + one.prompt_tokens, one.ids.end())},
                         {"prompt_ids", std::vector(one.ids.begin(), one.ids.begin() + one.prompt_tokens)},
                         {"ending", one.ending != nullptr ? one.ending : "length"}});
      Json line = one.given.is_object() ? one.given : Json{{"prompt", one.given}};
      line["generated"] = completion;
      lines += to_text(line) + "\n";
    }
    const bool is_one = options_.prompts_file.empty();
    Json result = is_one ? results[0] : Json{{"samples", results}};
    if (options_.is_timed) {
      note("{:.3f} s for prompts, and {:.3f} s for the tokens after the first", prompt_seconds_, decode_seconds_);
      result.update({{"prompt_seconds", prompt_seconds_}, {"decode_seconds", decode_seconds_}});
    }
    if (is_one)
      lines =
          (streams() ? repair_utf8(all_[0].bytes.substr(all_[0].printed)) : result["text"].get<std::string>()) + "\n";
    return {lines, to_text(result)};
  }

  const StoredModel& model_;
  const SampleOptions& options_;
  std::vector<Completion> all_;
  std::string saved_logits_;
  double prompt_seconds_ = 0, decode_seconds_ = 0;
};

}  // namespace

void check(const SampleOptions& options) {
  check_range("--tokens", options.tokens, 0, INT32_MAX);
  check_range("--top-k", options.top_k, 0, INT32_MAX);
  check_range("--batch-size", options.batch_size, 1, 4096);
  if (!(options.temperature.value_or(1) >= 0)) refuse("--temperature must be 0 or more");
  if (!(options.top_p.value_or(1) >= 0) || options.top_p > 1) refuse("--top-p must be from 0 to 1");
  if (!(options.repetition_penalty > 0)) refuse("the model's repetition_penalty must be above 0");
  if (std::ranges::count(options.stops, "") > 0) refuse("--stop needs a text");
  if (!options.system.empty() && !options.is_chat) refuse("--system needs --chat");
  if (!options.prompts_file.empty() && !(options.prompt + options.logits_file).empty())
    refuse("--prompts goes with neither --prompt nor --save-logits");
  if (!options.logits_file.empty()) require_replaceable(options.logits_file, kLogitsRole);
}

Outcome sample_text(const StoredModel& model, SampleOptions options, Device& device) {
  check(options);
  // A base model's settings may lack the token that its template ends a turn with.
  if (options.is_chat && !options.end_tokens) options.end_tokens.emplace();
  if (options.is_chat) options.end_tokens->push_back(model.tokenizer.end_token());
  return Sampler(model, options).run(device);
}

}  // namespace scoria::text
