#include "tasks/text/likelihood.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/console.h"
#include "base/text.h"
#include "data/records.h"
#include "data/text_reader.h"
#include "data/unicode.h"

namespace scoria::text {
namespace {

// At most one more token than the context holds. The last `scored` of them count.
struct Request {
  std::vector<int32_t> ids;
  int64_t scored;
};

// The loss of each, in nats.
std::vector<double> losses_of(const StoredModel& model, const std::vector<Request>& requests, Device& device) {
  constexpr int64_t kTokensAtOnce = 2048;
  int64_t longest = 1;
  for (const Request& request : requests) longest = std::max(longest, std::ssize(request.ids) - 1);
  RunSettings settings = model.settings;
  const int64_t length = settings.seq_len = model.context_for(longest);
  const int64_t rows = settings.batch_size = std::clamp<int64_t>(kTokensAtOnce / length, 1, std::ssize(requests));
  settings.total_batch_size = rows * length;
  Session session = model.load(record(*model.recipe, settings, Use::scoring), {"evaluate"}, device);
  session.set_scalar("evaluate", "seed", static_cast<int32_t>(settings.seed));
  std::vector<double> sums;
  std::vector<float> losses(rows * length);
  for (std::span<const Request> left = requests; !left.empty();) {
    if (progress_redraws()) show_progress(fmt::format("evaluating: {}%", 100 * sums.size() / requests.size()));
    const std::span<const Request> batch = left.first(std::min(rows, std::ssize(left)));
    std::vector<int32_t> tokens(losses.size()), targets(losses.size(), -1);
    for (int64_t start = 0; const auto& [ids, scored] : batch) {
      std::copy(ids.begin(), ids.end() - 1, tokens.begin() + start);
      std::copy(ids.end() - scored, ids.end(), targets.begin() + start + std::ssize(ids) - 1 - scored);
      start += length;
    }
    session.set_input<int32_t>("evaluate", "tokens", tokens);
    session.set_input<int32_t>("evaluate", "targets", targets);
    session.run("evaluate");
    session.get_output("evaluate", "losses", losses);
    for (int64_t row = 0; row < std::ssize(batch); ++row)
      sums.push_back(std::accumulate(losses.begin() + row * length, losses.begin() + (row + 1) * length, 0.0));
    left = left.subspan(batch.size());
  }
  end_progress();
  if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); }))
    fail("the model's loss is not finite; its run has diverged");
  return sums;
}

// A model that has no BOS reads its EOS before a text that would have nothing else to follow.
int32_t first_token(const StoredModel& model) { return model.tokenizer.bos(); }

// Every token is scored once. The windows do not overlap, but the last reaches back to be a whole one.
void add_windows(const StoredModel& model, const std::string& text, std::vector<Request>& requests) {
  std::vector<int32_t> ids = model.tokenizer.encode(text);
  ids.insert(ids.begin(), first_token(model));
  const int64_t context = model.settings.seq_len, count = std::ssize(ids) - 1;
  for (int64_t done = 0; done < count; done += context) {
    const int64_t end = std::min(done + context, count);
    requests.push_back({{ids.begin() + std::max<int64_t>(end - context, 0), ids.begin() + end + 1}, end - done});
  }
}

// One more than the runs of blanks, as Python's re.split counts them.
int64_t count_words(const std::string& text) {
  constexpr std::u32string_view kSpaces =
      U" \t\n\v\f\r\x1c\x1d\x1e\x1f\u0085\u00a0\u1680\u2028\u2029\u202f\u205f\u3000";
  int64_t words = 1;
  for (bool was_space = false; const char32_t letter : code_points(text)) {
    const bool is_space = kSpaces.find(letter) != std::u32string::npos || (letter >= 0x2000 && letter <= 0x200a);
    words += !std::exchange(was_space, is_space) && is_space ? 1 : 0;
  }
  return words;
}

struct Question {
  std::string text;
  std::vector<std::string> choices;
  int64_t right;
};

// By its number from 0, its label, its letter or its text.
int64_t right_choice(const Json& answer, const std::vector<std::string>& choices, const Json& labels) {
  const int64_t count = std::ssize(choices);
  if (answer.is_number_integer() && answer >= 0 && answer < count) return answer;
  if (const auto found = std::find(labels.begin(), labels.end(), answer); labels.is_array() && found != labels.end())
    return std::min<int64_t>(found - labels.begin(), count - 1);
  const std::string text = answer.is_string() ? answer.get<std::string>() : "";
  const int64_t by_text = answer.is_string() ? std::ranges::find(choices, text) - choices.begin() : count;
  const int64_t by_place =
      text.size() == 1 && text[0] >= 'A' ? text[0] - 'A' : whole_number<int64_t>(text).value_or(-1);
  // As in lm-evaluation-harness, a text that is among the choices is that choice.
  if (by_text < count) return by_text;
  if (by_place < 0 || by_place >= count)
    refuse("its answer {} is none of its {} choices, which count from 0", last_line(to_text(answer)), count);
  return by_place;
}

Question question_in(const Json& record) {
  const Json &text = first_of(record, {"query", "question", "prompt", "ctx", "context"}),
             &given = first_of(record, {"choices", "endings", "options"}),
             &answer = first_of(record, {"gold", "label", "answer", "answerKey"});
  // ARC has its choices as a record of texts and labels.
  const Json& choices = given.is_object() ? first_of(given, {"text"}) : given;
  if (!text.is_string() || !choices.is_array() || choices.size() < 2 || answer.is_null())
    refuse("a row needs a question, a list of at least two choices, and an answer");
  Question question{text};
  for (const Json& choice : choices) {
    question.choices.push_back(choice.is_string() ? choice.get<std::string>() : choice.dump());
    if (question.choices.back().empty()) refuse("one of its choices is empty");
  }
  question.right = right_choice(answer, question.choices, first_of(given, {"label"}));
  return question;
}

// The two are encoded together, and the choice has the tokens past the question's own number.
Request request_of(const StoredModel& model, const std::string& question, const std::string& choice) {
  const Tokenizer& tokenizer = model.tokenizer;
  const std::string asked = question.substr(0, question.find_last_not_of(" \t\n\r") + 1);
  std::vector<int32_t> ids = tokenizer.encode(asked);
  const std::vector<int32_t> whole = tokenizer.encode(question + " " + choice);
  const int64_t scored = std::ssize(whole) - std::ssize(ids), context = model.settings.seq_len;
  if (scored < 1 || scored > context) refuse("a choice has {} tokens; it needs from 1 to {}", scored, context);
  ids.insert(ids.end(), whole.end() - scored, whole.end());
  if (asked.empty() || tokenizer.vocabulary().begins_prompts || !model.may_shorten)
    ids.insert(ids.begin(), first_token(model));
  return {{ids.end() - std::min(std::ssize(ids), context + 1), ids.end()}, scored};
}

Outcome outcome_of(const Json& scores) {
  std::string text;
  for (const auto& [name, value] : scores.items()) {
    const bool is_count = value.is_number_integer();
    text += fmt::format("{:<18}{}\n", name + ":",
                        is_count ? with_commas(value) : fmt::format("{:.6g}", value.get<double>()));
  }
  return {text, to_text(scores)};
}

}  // namespace

Outcome score_text(const StoredModel& model, const Path& file, Device& device) {
  std::vector<Request> requests;
  double bytes = 0, words = 0;
  const auto add = [&](const Json& text) {
    if (!text.is_string()) refuse("it has no text under the key 'text'");
    add_windows(model, text, requests);
    bytes += static_cast<double>(text.get_ref<const std::string&>().size());
    words += static_cast<double>(count_words(text));
    return true;
  };
  if (holds_records(file)) {
    for_each_record(file, [&](const Json& record) { return add(first_of(record, {"text"})); });
  } else {
    add(read_text(file, size_t{1} << 30, LineEnds::unified, TextKind::data));
  }
  if (requests.empty()) refuse("{}: it has no text", file.string());
  const std::vector<double> losses = losses_of(model, requests, device);
  int64_t tokens = 0;
  for (const Request& request : requests) tokens += request.scored;
  const double nats = std::accumulate(losses.begin(), losses.end(), 0.0), loss = nats / static_cast<double>(tokens);
  return outcome_of({{"loss", loss},
                     {"perplexity", std::exp(loss)},
                     {"word_perplexity", std::exp(nats / words)},
                     {"byte_perplexity", std::exp(nats / bytes)},
                     {"bits_per_byte", nats / bytes / std::numbers::ln2},
                     {"tokens", tokens},
                     {"context", model.settings.seq_len}});
}

Outcome score_choices(const StoredModel& model, const Path& file, Device& device) {
  std::vector<Question> questions;
  std::vector<Request> requests;
  for_each_record(file, [&](const Json& record) {
    const Question& question = questions.emplace_back(question_in(record));
    for (const std::string& choice : question.choices) requests.push_back(request_of(model, question.text, choice));
    return true;
  });
  if (questions.empty()) refuse("{}: it has no row", file.string());
  const std::vector<double> losses = losses_of(model, requests, device);
  std::array<double, 2> right{};
  for (auto first = losses.begin(); const Question& question : questions) {
    std::vector<double> own(first, first + std::ssize(question.choices));
    first += std::ssize(own);
    right[0] += std::ranges::min_element(own) - own.begin() == question.right ? 1 : 0;
    for (size_t i = 0; i < own.size(); ++i) own[i] /= static_cast<double>(code_points(question.choices[i]).size());
    right[1] += std::ranges::min_element(own) - own.begin() == question.right ? 1 : 0;
  }
  const auto count = static_cast<double>(questions.size());
  const auto error_of = [&](double share) { return std::sqrt(share * (1 - share) / std::max(count - 1, 1.0)); };
  return outcome_of({{"acc", right[0] / count},
                     {"acc_stderr", error_of(right[0] / count)},
                     {"acc_norm", right[1] / count},
                     {"acc_norm_stderr", error_of(right[1] / count)},
                     {"rows", questions.size()}});
}

}  // namespace scoria::text
