// The vocabulary and merges of a Hugging Face tokenizer.json.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "data/huggingface_text.h"
#include "data/unicode.h"

namespace scoria {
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

class Reader {
 public:
  Reader(const SortedJson& file, int64_t most_ids) : file_(file), model_(file.at("model")), most_ids_(most_ids) {}

  Vocabulary read(const std::string& bos_token) {
    if (model_.value("type", "BPE") != "BPE")
      refuse("its model is {}; the tokenizer must be byte-level BPE", model_.at("type").dump());
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (field(model_, key).is_string() && !field(model_, key).get<std::string>().empty())
        refuse("{} is not supported", key);
    }
    read_tokens();
    const std::vector<AddedToken> added = read_added_tokens();
    vocabulary_.split = make_splitter(file_, added);
    read_merges();
    choose_bos(bos_token);
    return std::move(vocabulary_);
  }

 private:
  int32_t id_of(const std::string& spelling) const {
    const auto found = ids_.find(spelling);
    return found == ids_.end() ? kNoToken : found->second;
  }

  void set_token(const std::string& spelling, int64_t id, std::string bytes) {
    if (id < 0 || id >= most_ids_) refuse("the token '{}' has the id {}", spelling, id);
    if (id >= std::ssize(vocabulary_.tokens)) vocabulary_.tokens.resize(id + 1);
    vocabulary_.tokens[id] = std::move(bytes);
    ids_[spelling] = static_cast<int32_t>(id);
  }

  void read_tokens() {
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

  std::vector<AddedToken> read_added_tokens() {
    std::vector<AddedToken> added;
    for (const SortedJson& token : field(file_, "added_tokens")) {
      const std::string content = token.at("content");
      const bool is_special = token.value("special", false);
      set_token(content, id_of(content) != kNoToken ? id_of(content) : token.at("id").get<int64_t>(),
                is_special ? "" : content);
      added.push_back({content, id_of(content), token.value("single_word", false), token.value("lstrip", false),
                       token.value("rstrip", false), token.value("normalized", !is_special)});
    }
    return added;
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

  void choose_bos(const std::string& wanted) {
    vocabulary_.bos = wanted.empty() ? template_bos(field(file_, "post_processor")) : id_of(wanted);
    if (!wanted.empty() && vocabulary_.bos == kNoToken) refuse("there is no token '{}'", wanted);
    for (const char* name :
         {"<|begin_of_text|>", "<|startoftext|>", "<|bos|>", "<|reserved_0|>", "<s>", "<|endoftext|>"}) {
      if (vocabulary_.bos == kNoToken) vocabulary_.bos = id_of(name);
    }
    if (vocabulary_.bos == kNoToken) vocabulary_.bos = static_cast<int32_t>(vocabulary_.tokens.size());
    set_token("", vocabulary_.bos, "");
    for (const char* name : kUsualEndTokens) {
      if (vocabulary_.eos == kNoToken && id_of(name) != vocabulary_.bos) vocabulary_.eos = id_of(name);
    }
  }

  const SortedJson &file_, &model_;
  int64_t most_ids_;
  TextMap<int32_t> ids_;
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
    return Reader(file, source.most_ids()).read(source.bos_token);
  } catch (const SortedJson::exception& error) {
    refuse("not a whole tokenizer.json: {}", repair_utf8(cause_of(error)));
  }
}

}  // namespace scoria
