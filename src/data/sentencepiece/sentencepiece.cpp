#include "data/sentencepiece/sentencepiece.h"

#include <sentencepiece_model.pb.h>
#include <sentencepiece_processor.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

namespace scoria::inline data {
namespace {

using nlohmann::json;
using sentencepiece::ModelProto;
using Piece = ModelProto::SentencePiece;

constexpr const char* kSpace = "▁";

std::string obstacle_in(const ModelProto& model) {
  if (model.trainer_spec().model_type() != sentencepiece::TrainerSpec::BPE || !model.trainer_spec().byte_fallback())
    return "this SentencePiece model is not BPE with byte fallback, the one kind that can be read";
  const sentencepiece::NormalizerSpec& normalizer = model.normalizer_spec();
  if (!normalizer.precompiled_charsmap().empty() || normalizer.remove_extra_whitespaces() ||
      !normalizer.escape_whitespaces() || model.trainer_spec().treat_whitespace_as_suffix())
    return "this SentencePiece model rewrites its text in ways that cannot be read; use the model's tokenizer.json";
  return "";
}

// SentencePiece lists no merges. It joins the two neighbours that make the piece of the highest score, so every way to
// cut a piece into two others is a merge, in the order of the scores.
json merges_of(const ModelProto& model) {
  std::vector<const Piece*> pieces;
  std::unordered_set<std::string_view> known;
  for (const Piece& piece : model.pieces()) {
    if (piece.type() != Piece::NORMAL) continue;
    pieces.push_back(&piece);
    known.insert(piece.piece());
  }
  std::ranges::stable_sort(pieces, std::greater(), [](const Piece* piece) { return piece->score(); });
  json merges = json::array();
  for (const Piece* piece : pieces) {
    const std::string_view text = piece->piece();
    for (size_t cut = 1; cut < text.size(); ++cut) {
      if (known.contains(text.substr(0, cut)) && known.contains(text.substr(cut)))
        merges.push_back(json::array({text.substr(0, cut), text.substr(cut)}));
    }
  }
  return merges;
}

json replacing(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

json as_huggingface(const sentencepiece::SentencePieceProcessor& processor) {
  const ModelProto& model = processor.model_proto();
  json vocabulary = json::object(), added = json::array();
  for (int id = 0; id < model.pieces_size(); ++id) {
    const Piece& piece = model.pieces(id);
    vocabulary[piece.piece()] = id;
    const bool is_special = piece.type() == Piece::CONTROL || piece.type() == Piece::UNKNOWN;
    if (!is_special && piece.type() != Piece::USER_DEFINED) continue;
    added.push_back({{"id", id},
                     {"content", piece.piece()},
                     {"special", is_special},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false}});
  }
  json normalizers = json::array({replacing(" ", kSpace)});
  json decoders = json::array({replacing(kSpace, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  if (model.normalizer_spec().add_dummy_prefix()) {
    normalizers.insert(normalizers.begin(), json{{"type", "Prepend"}, {"prepend", kSpace}});
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  json file{{"version", "1.0"},
            {"added_tokens", added},
            {"normalizer", {{"type", "Sequence"}, {"normalizers", normalizers}}},
            {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}},
            {"model",
             {{"type", "BPE"},
              {"unk_token", processor.IdToPiece(processor.unk_id())},
              {"fuse_unk", true},
              {"byte_fallback", true},
              {"vocab", vocabulary},
              {"merges", merges_of(model)}}}};
  if (processor.bos_id() < 0) return file;
  const std::string& bos = processor.IdToPiece(processor.bos_id());
  const json begin{{"SpecialToken", {{"id", bos}, {"type_id", 0}}}};
  const auto text = [](const char* name) { return json{{"Sequence", {{"id", name}, {"type_id", 0}}}}; };
  file["post_processor"] = {
      {"type", "TemplateProcessing"},
      {"single", json::array({begin, text("A")})},
      {"pair", json::array({begin, text("A"), begin, text("B")})},
      {"special_tokens",
       {{bos, {{"id", bos}, {"ids", json::array({processor.bos_id()})}, {"tokens", json::array({bos})}}}}}};
  return file;
}

}  // namespace

void scoria_read_sentencepiece(SentencePieceRequest& request) try {
  sentencepiece::SentencePieceProcessor processor;
  if (!processor.LoadFromSerializedProto(request.model).ok()) {
    request.error = "not a whole SentencePiece model";
    return;
  }
  request.error = obstacle_in(processor.model_proto());
  if (!request.error.empty()) return;
  request.tokenizer_json = as_huggingface(processor).dump();
  request.bos_id = processor.bos_id();
  request.eos_id = processor.eos_id();
} catch (const json::exception&) {
  request.error = "this SentencePiece model has a piece that is not UTF-8";
}

}  // namespace scoria::inline data
