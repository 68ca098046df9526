#include "data/chat.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/text.h"
#include "data/records.h"

namespace scoria::inline data {
namespace {

const Json& messages_in(const Json& record) { return first_of(record, {"messages", "conversations", "conversation"}); }
const Json& prompt_in(const Json& record) { return first_of(record, {"prompt", "question", "instruction", "input"}); }
const Json& answer_in(const Json& record) { return first_of(record, {"completion", "answer", "response", "output"}); }

bool has_words(const Json& text) { return text.is_string() && !text.get_ref<const std::string&>().empty(); }

// ShareGPT's files have other words for the keys and the roles.
Json checked_message(Json message) {
  if (message.is_object() && !message.contains("role") && message.contains("from"))
    message = {{"role", message["from"]}, {"content", first_of(message, {"value"})}};
  if (!first_of(message, {"role"}).is_string()) refuse("a message has no role: {}", last_line(to_text(message)));
  const std::string role = lower_case(std::string(trimmed(message["role"].get<std::string>())));
  message["role"] = role == "human" ? "user" : role == "gpt" || role == "model" ? "assistant" : role;
  // Templates have further roles, but a misspelt assistant would silently not be learnt.
  if (role != "assistant" && !closest_match(role, {"assistant"}).empty())
    refuse("a message has the role '{}'; did you mean 'assistant'?", last_line(role));
  const Json& content = first_of(message, {"content"});
  if (content.is_number()) message["content"] = content.dump();
  if (content.is_null() && first_of(message, {"tool_calls"}).is_null())
    refuse("a message of the role '{}' has no content", last_line(role));
  return message;
}

// A table may hold a list as the text of its JSON.
Json as_list(const Json& value, const char* subject) {
  Json list = value.is_string() ? try_parse_json(value.get<std::string>()) : value;
  if (!list.is_array()) refuse("its {} must be a list, not {}", subject, last_line(to_text(value)));
  return list;
}

Json turns_of_pair(const Json& record) {
  Json messages = Json::array(), prompt = prompt_in(record);
  const auto add = [&](const char* role, const Json& said) {
    for (const Json& message : said.is_array() ? said : Json::array({{{"role", role}, {"content", said}}}))
      messages.push_back(message);
  };
  // Alpaca's and Dolly's rows have what an instruction is about in a column of its own.
  if (const Json& about = first_of(record, {"input", "context"});
      has_words(prompt) && has_words(about) && about != prompt)
    prompt = prompt.get<std::string>() + "\n\n" + about.get<std::string>();
  if (const Json& system = first_of(record, {"system", "system_prompt"}); has_words(system)) add("system", system);
  add("user", prompt);
  if (!answer_in(record).is_null()) add("assistant", answer_in(record));
  return messages;
}

Json companion(const Tokenizer& tokenizer, const char* name) {
  const std::map<std::string, std::string>& files = tokenizer.source().companions;
  Json json = files.contains(name) ? try_parse_json(files.at(name)) : Json();
  return json.is_object() ? json : Json::object();
}

// The variables bos_token, eos_token and so on.
Json special_tokens_of(const Tokenizer& tokenizer) {
  Json all = Json::object();
  for (const char* file : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const Json settings = companion(tokenizer, file);
    for (const auto& [key, value] : settings.items()) {
      const Json& text = value.is_object() ? first_of(value, {"content"}) : value;
      if (key.ends_with("_token") && text.is_string()) all[key] = text;
    }
  }
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  for (const auto& [key, id] : {std::pair{"bos_token", vocabulary.bos}, {"eos_token", tokenizer.end_token()}}) {
    if (all.size() < 2 && vocabulary.special_names.contains(id)) all.emplace(key, vocabulary.special_names.at(id));
  }
  return all;
}

template <class Work>
auto in_template(Work work) {
  try {
    return work();
  } catch (const Error& error) {
    refuse("the chat template, {}", error.what());
  }
}

jinja::Template template_of(const Tokenizer& tokenizer) {
  const std::string text = template_text_of(tokenizer);
  if (text.empty())
    refuse(
        "the model has no chat template, so it is not one for chat\nName one with --model.chat_template as you "
        "fine-tune it.");
  return in_template([&] { return jinja::Template(text); });
}

}  // namespace

bool is_conversation(const Json& record) {
  return !messages_in(record).is_null() || (!prompt_in(record).is_null() && !answer_in(record).is_null());
}

Json conversation_in(const Json& record) {
  if (messages_in(record).is_null() && prompt_in(record).is_null()) {
    std::vector<std::string> keys;
    for (const auto& entry : record.items()) keys.push_back(entry.key());
    refuse("it has neither messages, nor a prompt and an answer; its keys are: {}",
           last_line(fmt::format("{}", fmt::join(keys, ", "))));
  }
  Json messages = messages_in(record).is_null() ? turns_of_pair(record) : as_list(messages_in(record), "messages");
  if (messages.empty()) refuse("it has no message");
  for (Json& message : messages) message = checked_message(message);
  const Json& tools = first_of(record, {"tools"});
  return {{"messages", messages},
          {"tools", tools.is_null() || (tools.is_string() && !has_words(tools)) ? Json() : as_list(tools, "tools")}};
}

std::string template_text_of(const Tokenizer& tokenizer) {
  if (const auto& files = tokenizer.source().companions; files.contains(kTemplateFile)) return files.at(kTemplateFile);
  for (const char* file : {"chat_template.json", "tokenizer_config.json"}) {
    // One text, or a list of named ones.
    for (const Json& entry : companion(tokenizer, file).value("chat_template", Json())) {
      const Json& text = first_of(entry, {"name"}) == "default" ? first_of(entry, {"template"}) : entry;
      if (text.is_string()) return text;
    }
  }
  return "";
}

Tokenizer with_template(const Tokenizer& tokenizer, const std::string& text) {
  TokenizerSource source = tokenizer.source();
  source.companions[kTemplateFile] = text;
  return Tokenizer(source);
}

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      encoder_(tokenizer),
      template_(template_of(tokenizer)),
      special_tokens_(special_tokens_of(tokenizer)) {}

jinja::Rendered ChatTemplate::render(const Json& conversation, size_t turns, bool asks_answer) const {
  Json variables = special_tokens_;
  variables.update(conversation);
  variables.update({{"documents", nullptr}, {"add_generation_prompt", asks_answer}});
  variables["messages"].get_ref<Json::array_t&>().resize(turns);
  return in_template([&] { return template_.render(variables); });
}

std::vector<int32_t> ChatTemplate::encode(std::string_view text) {
  std::vector<int32_t> ids;
  encoder_.append(text, ids);
  return ids;
}

std::vector<int32_t> ChatTemplate::prompt(const Json& conversation) {
  return encode(render(conversation, conversation["messages"].size(), /*asks_answer=*/true).text);
}

// A text's last tokens may be others when more follows it, so those are matched by their lengths.
ChatTemplate::Cut ChatTemplate::cut_after(std::string_view start, const std::vector<int32_t>& ids) {
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  const auto length_of = [&](int32_t id) {
    return std::ssize(vocabulary.special_names.contains(id) ? vocabulary.special_names.at(id) : vocabulary.tokens[id]);
  };
  const std::vector<int32_t> own = encode(start);
  size_t count = std::ranges::mismatch(ids, own).in1 - ids.begin();
  int64_t left = 0;
  for (const int32_t id : std::span(own).subspan(count)) left += length_of(id);
  while (count < ids.size() && left > 0 && length_of(ids[count]) <= left) left -= length_of(ids[count++]);
  return {count, std::min(count + (left > 0 ? 1 : 0), ids.size())};
}

// The part of the text that other words in that message would change.
std::pair<size_t, size_t> ChatTemplate::bytes_of_content(const Json& conversation, size_t turn,
                                                         const std::string& whole) const {
  Json other = conversation;
  other["messages"][turn]["content"] = "\x01";
  const std::string changed = render(other, other["messages"].size(), /*asks_answer=*/false).text;
  const size_t first = std::ranges::mismatch(whole, changed).in1 - whole.begin();
  const size_t end = whole.rend() - std::mismatch(whole.rbegin(), whole.rend(), changed.rbegin(), changed.rend()).first;
  return {first, std::max(first, end)};
}

// A turn begins where the prompt for it ends, and ends where the conversation would if it stopped there. But some
// templates write the last turn in a way of its own. Another turn then has its content, and what closes that before the
// next one's: the last turn's closing token, or else the first special one.
std::pair<size_t, size_t> ChatTemplate::tokens_of_turn(const Json& conversation, size_t turn, const std::string& whole,
                                                       const std::vector<int32_t>& ids) {
  const auto cut_at = [&](size_t byte) { return cut_after(std::string_view(whole).substr(0, byte), ids); };
  const std::string asked = turn == 0 ? "" : render(conversation, turn, /*asks_answer=*/true).text;
  const bool is_asked = turn > 0 && whole.starts_with(asked);
  const size_t first = cut_at(is_asked ? asked.size() : bytes_of_content(conversation, turn, whole).first).before;
  std::string said = render(conversation, turn + 1, /*asks_answer=*/false).text;
  said.erase(said.find_last_not_of(" \n") + 1);
  if (whole.starts_with(said)) return {first, cut_at(said.size()).up_to};
  const Cut end = cut_at(bytes_of_content(conversation, turn, whole).second),
            next = cut_at(bytes_of_content(conversation, turn + 1, whole).first);
  const std::span between = std::span(ids).subspan(end.up_to, std::max(next.before, end.up_to) - end.up_to);
  const auto is_special = [&](int32_t id) { return tokenizer_.vocabulary().special_names.contains(id); };
  auto closer = std::ranges::find(between, encode(said).back());
  if (closer == between.end() || !is_special(*closer)) closer = std::ranges::find_if(between, is_special);
  return {first, end.up_to + (closer == between.end() ? 0 : closer - between.begin() + 1)};
}

ChatSample ChatTemplate::sample(const Json& conversation, int64_t most_tokens) {
  const Json& messages = conversation["messages"];
  const jinja::Rendered whole = render(conversation, messages.size(), /*asks_answer=*/false);
  ChatSample sample{encode(whole.text)};
  std::vector<int32_t>& ids = sample.ids;
  if (std::ssize(ids) > most_tokens) return sample;
  std::vector<std::pair<size_t, size_t>> spans;
  for (const auto& [start, end] : whole.generated) {
    const std::string_view text = whole.text;
    spans.emplace_back(cut_after(text.substr(0, start), ids).before, cut_after(text.substr(0, end), ids).up_to);
  }
  for (size_t turn = 0; turn < messages.size() && whole.generated.empty(); ++turn) {
    if (messages[turn]["role"] == "assistant") spans.push_back(tokens_of_turn(conversation, turn, whole.text, ids));
  }
  sample.is_learnt.resize(ids.size());
  for (const auto& [first, end] : spans) {
    for (size_t i = std::max<size_t>(first, 1); i < std::min(end, ids.size()); ++i) sample.is_learnt[i] = true;
  }
  // With a template of plain words, a model would never learn to stop.
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  const auto is_special = [&](int32_t id) { return vocabulary.special_names.contains(id); };
  if (messages.back()["role"] == "assistant" && !spans.empty() && spans.back().first < ids.size() &&
      std::none_of(ids.begin() + static_cast<int64_t>(spans.back().first), ids.end(), is_special)) {
    ids.push_back(tokenizer_.end_token());
    sample.is_learnt.push_back(true);
  }
  return sample;
}

}  // namespace scoria::inline data
