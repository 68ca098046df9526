// The vocabulary and merges of a Hugging Face tokenizer.json.
#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "data/huggingface_text.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

// Printable Latin-1 bytes stand for themselves; the others take the code points from 256 on.
const std::u32string& byte_alphabet() {
  static const std::u32string alphabet = [] {
    std::u32string letters;
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte)
      letters += (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad) ? byte : spare++;
    return letters;
  }();
  return alphabet;
}

std::optional<std::string> bytes_of(const std::string& spelling) {
  std::string bytes;
  for (const char32_t letter : code_points(spelling)) {
    const size_t byte = byte_alphabet().find(letter);
    if (byte == std::u32string::npos) return std::nullopt;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

const SortedJson& field(const SortedJson& object, const char* key) {
  static const SortedJson missing;
  return object.contains(key) ? object.at(key) : missing;
}

std::string fallback_spelling(int byte) { return fmt::format("<0x{:02X}>", byte); }

// A config gives a token as its text, or as an object like those of added_tokens.
SortedJson as_added_token(const SortedJson& named) {
  SortedJson token = named.is_object() ? named : SortedJson{{"content", named}};
  token.emplace("special", true);
  return token;
}

class Reader {
 public:
  Reader(const SortedJson& file, const TokenizerSource& source)
      : file_(file), model_(file.at("model")), source_(source), config_(companion("special_tokens_map.json")) {
    config_.update(companion("tokenizer_config.json"));
  }

  Vocabulary read() {
    const bool lists_words = field(model_, "type") == "WordLevel";
    if (!lists_words && model_.value("type", "BPE") != "BPE")
      refuse("its model is {}; the tokenizer must be byte-level BPE, BPE with byte fallback, or WordLevel",
             model_.at("type").dump());
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (field(model_, key).is_string() && !field(model_, key).get<std::string>().empty())
        refuse("{} is not supported", key);
    }
    if (lists_words) {
      read_words();
    } else {
      has_byte_level_alphabet(file_) ? read_byte_level_tokens() : read_character_tokens();
    }
    for (const SortedJson& token : field(file_, "added_tokens")) add_token(token, token.at("id"));
    add_tokens_of_config();
    vocabulary_.split = make_splitter(file_, added_);
    if (!lists_words) read_merges();
    choose_framing();
    return std::move(vocabulary_);
  }

 private:
  SortedJson companion(const char* name) const {
    return source_.companions.contains(name) ? parse_sorted_json(source_.companions.at(name)) : SortedJson::object();
  }

  int32_t id_of(const std::string& spelling) const {
    const auto found = ids_.find(spelling);
    return found == ids_.end() ? kNoToken : found->second;
  }

  void set_token(const std::string& spelling, int64_t id, std::string bytes) {
    if (id < 0 || id >= source_.most_ids()) refuse("the token '{}' has the id {}", spelling, id);
    if (id >= std::ssize(vocabulary_.tokens)) vocabulary_.tokens.resize(id + 1);
    vocabulary_.tokens[id] = std::move(bytes);
    ids_[spelling] = static_cast<int32_t>(id);
  }

  void read_byte_level_tokens() {
    const bool takes_whole_pieces = model_.value("ignore_merges", false);
    for (const auto& [spelling, id] : model_.at("vocab").items()) {
      const auto bytes = bytes_of(spelling);
      set_token(spelling, id, bytes.value_or(spelling));
      if (bytes && takes_whole_pieces) vocabulary_.whole_pieces[*bytes] = id;
    }
    const SortedJson& unknown = field(model_, "unk_token");
    for (int byte = 0; byte < 256; ++byte) {
      const int32_t id = id_of(byte_level_text(std::string(1, static_cast<char>(byte))));
      vocabulary_.byte_tokens.at(byte) = id == kNoToken && unknown.is_string() ? id_of(unknown) : id;
    }
  }

  void read_character_tokens() {
    const bool takes_whole_pieces = model_.value("ignore_merges", false);
    for (const auto& [spelling, id] : model_.at("vocab").items()) {
      set_token(spelling, id, replace_all(spelling, kMetaspace, " "));
      if (code_points(spelling).size() == 1) vocabulary_.characters[spelling] = id;
      if (takes_whole_pieces) vocabulary_.whole_pieces[spelling] = id;
    }
    if (!model_.value("byte_fallback", false))
      refuse("it has neither a ByteLevel pre-tokenizer nor byte_fallback, so some text has no tokens");
    for (int byte = 0; byte < 256; ++byte) {
      const std::string alone(1, static_cast<char>(byte));
      const int32_t id = vocabulary_.byte_tokens.at(byte) = id_of(fallback_spelling(byte));
      if (id != kNoToken) vocabulary_.tokens[id] = alone;
      if (id == kNoToken && !vocabulary_.characters.contains(alone))
        refuse("it has byte_fallback, but no token {}", fallback_spelling(byte));
    }
  }

  // With no decoder, the library joins words with spaces.
  void read_words() {
    if (has_byte_level_alphabet(file_) || !field(file_, "decoder").is_null())
      refuse("WordLevel is supported only with no ByteLevel pre-tokenizer and no decoder");
    for (const auto& [word, id] : model_.at("vocab").items()) {
      set_token(word, id, " " + word);
      vocabulary_.whole_pieces[word] = id;
    }
    vocabulary_.unknown_word = id_of(model_.at("unk_token"));
  }

  // It keeps the id that it has in the vocabulary, if any.
  void add_token(const SortedJson& token, int64_t new_id) {
    const std::string content = token.at("content");
    const bool is_special = token.value("special", false);
    set_token(content, id_of(content) != kNoToken ? id_of(content) : new_id, is_special ? "" : content);
    added_.push_back({content, id_of(content), token.value("single_word", false), token.value("lstrip", false),
                      token.value("rstrip", false), token.value("normalized", !is_special)});
    added_ids_.insert(id_of(content));
    if (is_special) vocabulary_.special_names[id_of(content)] = content;
  }

  // As in transformers, a config's ids give only the order: a new token takes the next free one.
  void add_tokens_of_config() {
    std::map<int64_t, SortedJson> numbered;
    const SortedJson listed = companion("added_tokens.json");
    for (const auto& [content, id] : listed.items()) numbered[id.get<int64_t>()] = {{"content", content}};
    for (const auto& [id, token] : field(config_, "added_tokens_decoder").items())
      numbered[whole_number<int64_t>(id).value_or(0)] = token;
    const auto add_if_new = [&](const SortedJson& token) {
      if (!added_ids_.contains(id_of(token.at("content")))) add_token(token, std::ssize(vocabulary_.tokens));
    };
    for (const auto& [id, token] : numbered) add_if_new(token);
    for (const char* key :
         {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
      if (!name_in_config(key).empty()) add_if_new(as_added_token(config_.at(key)));
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const SortedJson& named : field(config_, key)) add_if_new(as_added_token(named));
    }
  }

  std::string name_in_config(const char* key) const {
    return field(config_, key).is_null() ? "" : as_added_token(config_.at(key)).at("content").get<std::string>();
  }

  void read_merges() {
    int32_t priority = 0;
    for (const SortedJson& merge : model_.at("merges")) {
      const std::string first = merge.is_string() ? merge : merge.at(0);
      const std::string left = merge.is_string() ? first.substr(0, first.find(' ')) : first;
      const std::string right = merge.is_string() ? first.substr(first.find(' ') + 1) : merge.at(1).get<std::string>();
      if (std::min({id_of(left), id_of(right), id_of(left + right)}) == kNoToken)
        refuse("the merge {} names a token that is not in the vocabulary", merge.dump());
      vocabulary_.merges[pair_key(id_of(left), id_of(right))] = {priority++, id_of(left + right)};
    }
  }

  // The special token that the post-processor puts first, if any.
  int32_t template_bos(const SortedJson& processor) const {
    for (const SortedJson& inner : field(processor, "processors")) {
      if (const int32_t id = template_bos(inner); id != kNoToken) return id;
    }
    const SortedJson& single = field(processor, "single");
    if (single.empty()) return kNoToken;
    if (single[0].contains("ids")) return single[0].at("ids").at(0);
    return single[0].contains("SpecialToken") ? id_of(single[0].at("SpecialToken").at("id")) : kNoToken;
  }

  // The tokenizer's own config comes before the model's, whose ids count only if they are of special tokens.
  void choose_framing() {
    int32_t &bos = vocabulary_.bos, &eos = vocabulary_.eos;
    const auto named = [&](const char* key) {
      return name_in_config(key).empty() ? kNoToken : id_of(name_in_config(key));
    };
    const auto if_special = [&](int32_t id) { return vocabulary_.special_names.contains(id) ? id : kNoToken; };
    const int32_t of_template = template_bos(field(file_, "post_processor"));
    const bool is_configured = named("bos_token") != kNoToken || named("eos_token") != kNoToken;
    bos = is_configured ? named("bos_token") : if_special(source_.bos_id);
    eos = is_configured ? named("eos_token") : if_special(source_.eos_id);
    vocabulary_.names_its_framing = bos != kNoToken || eos != kNoToken;
    // GPT-2's files leave it to transformers to know that its one special token only ends a text.
    const bool is_gpt2 = bos != kNoToken && bos == eos && bos == id_of("<|endoftext|>");
    vocabulary_.begins_prompts =
        (!is_configured && !is_gpt2) || of_template != kNoToken || field(config_, "add_bos_token") == true;
    if (bos == kNoToken) bos = of_template;
    if (!source_.bos_token.empty()) bos = id_of(source_.bos_token);
    if (!source_.bos_token.empty() && bos == kNoToken) refuse("there is no token '{}'", source_.bos_token);
    if (!vocabulary_.names_its_framing) choose_usual_framing();
    if (eos == bos) eos = kNoToken;
    if (bos == kNoToken) bos = eos;
    set_token("", bos, "");
  }

  void choose_usual_framing() {
    for (const char* name :
         {"<|begin_of_text|>", "<|startoftext|>", "<|bos|>", "<|reserved_0|>", "<s>", "<|endoftext|>"}) {
      if (vocabulary_.bos == kNoToken) vocabulary_.bos = id_of(name);
    }
    if (vocabulary_.bos == kNoToken) vocabulary_.bos = static_cast<int32_t>(vocabulary_.tokens.size());
    for (const char* name : kUsualEndTokens) {
      if (vocabulary_.eos == kNoToken && id_of(name) != vocabulary_.bos) vocabulary_.eos = id_of(name);
    }
  }

  const SortedJson &file_, &model_;
  const TokenizerSource& source_;
  SortedJson config_;
  TextMap<int32_t> ids_;
  std::vector<AddedToken> added_;
  std::set<int32_t> added_ids_;
  Vocabulary vocabulary_;
};

}  // namespace

std::string byte_level_text(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) append_utf8(text, byte_alphabet()[static_cast<unsigned char>(byte)]);
  return text;
}

Vocabulary vocabulary_from_huggingface(const TokenizerSource& source) {
  try {
    const SortedJson file = parse_sorted_json(source.text);
    return Reader(file, source).read();
  } catch (const SortedJson::exception& error) {
    refuse("not a whole tokenizer.json: {}", repair_utf8(cause_of(error)));
  }
}

}  // namespace scoria::inline data
