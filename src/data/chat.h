#pragma once

// Conversations, and the tokens that a model's template makes of them.

#include "data/tokenizer.h"
#include "jinja/template.h"

namespace scoria::inline data {

constexpr const char* kTemplateFile = "chat_template.jinja";

// Whether a row has messages, or a prompt and an answer.
bool is_conversation(const Json& record);
// As a template's variables: `messages`, and any `tools`. Refuses a row that is malformed.
Json conversation_in(const Json& record);

// Empty if the tokenizer's files have none.
std::string template_text_of(const Tokenizer& tokenizer);
Tokenizer with_template(const Tokenizer& tokenizer, const std::string& text);

struct ChatSample {
  std::vector<int32_t> ids;
  std::vector<bool> is_learnt;  // For each: whether the assistant says it.
};

// For one thread.
class ChatTemplate {
 public:
  // Refuses a tokenizer that has none.
  explicit ChatTemplate(const Tokenizer& tokenizer);

  // What the model reads before it answers.
  std::vector<int32_t> prompt(const Json& conversation);
  // One with more than `most_tokens` has only its ids.
  ChatSample sample(const Json& conversation, int64_t most_tokens);

 private:
  jinja::Rendered render(const Json& conversation, size_t turns, bool asks_answer) const;
  std::vector<int32_t> encode(std::string_view text);
  struct Cut {
    size_t before, up_to;  // The tokens that lie wholly before it, and those with the one that it may go through.
  };
  Cut cut_after(std::string_view start, const std::vector<int32_t>& ids);
  std::pair<size_t, size_t> bytes_of_content(const Json& conversation, size_t turn, const std::string& whole) const;
  std::pair<size_t, size_t> tokens_of_turn(const Json& conversation, size_t turn, const std::string& whole,
                                           const std::vector<int32_t>& ids);

  Tokenizer tokenizer_;
  Encoder encoder_;
  jinja::Template template_;
  Json special_tokens_;
};

}  // namespace scoria::inline data
