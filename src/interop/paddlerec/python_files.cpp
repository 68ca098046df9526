#include "interop/paddlerec/python_files.h"

#include <algorithm>
#include <array>

#include "base/hash.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/unicode.h"

namespace scoria::paddlerec {
namespace {

// The hashes are those of code_hash, for PaddleRec's commit 656326a. tests/peers/check_rec.py tries them on a checkout.
struct StockNetwork {
  std::string_view model;
  std::array<uint32_t, 3> hashes;  // Of net.py, dygraph_model.py and static_model.py.
};
constexpr StockNetwork kStockNetworks[] = {{"aitm", {0xf053f186, 0x3a1e982a}},
                                           {"autoint", {0x6218968d, 0xb54b71cf, 0x3cac2f56}},
                                           {"bst", {0x537b5d8d, 0x7f9d6083, 0xfc488f72}},
                                           {"dcn", {0x884ef70e, 0xabe20af9, 0x059794de}},
                                           {"dcn_v2", {0xe17ec630, 0x85b7860f}},
                                           {"deepfefm", {0x4d279579, 0x4d79445c, 0x9208dbfb}},
                                           {"deepfm", {0x608202ac, 0x12f22726, 0x25b0bdc1}},
                                           {"dien", {0x519bde38, 0xae83747c, 0x100a7200}},
                                           {"difm", {0x8422ddd5, 0xfff3fee3, 0x6132e71e}},
                                           {"din", {0x3aba0ef4, 0xee5057ab, 0x0149d021}},
                                           {"dlrm", {0x3f835629, 0x69964c1d, 0x22170c13}},
                                           {"dmr", {0xf5c6e2ca, 0x7568538c, 0xde50c833}},
                                           {"dnn", {0xf01cc905, 0x45f2d7ae, 0x3bb9dab1}},
                                           {"dssm", {0xb9ea3e84, 0xf71e2a3b, 0x3d9b3e57}},
                                           {"escm2", {0xc33c36af, 0xd8f860ef, 0x52759d6a}},
                                           {"esmm", {0x1116ccb1, 0x238e17cf, 0x1f75b8ea}},
                                           {"fat_deepffm", {0x1f1eef9f, 0x817cd0e5}},
                                           {"ffm", {0x491444cf, 0xdd81d5aa, 0x86fe1913}},
                                           {"flen", {0x54e5bf97, 0xe617b353}},
                                           {"fm", {0x157d368b, 0x325f0f74, 0xad5211e9}},
                                           {"gatenet", {0x24f3ede5, 0x684d3b9f, 0x6d25dfa6}},
                                           {"logistic_regression", {0xf2e950b3, 0xe6a11ba8, 0x6c18c711}},
                                           {"mind", {0x34078caa, 0xd9159375, 0x66b77780}},
                                           {"mmoe", {0x892ca0ad, 0x86aec22c, 0xbab1d2c2}},
                                           {"multiview-simnet", {0x4ff45455, 0x553116d0, 0x80b915b7}},
                                           {"ncf", {0x39be9d0c, 0xb8b8f24e, 0xcff8dd3b}},
                                           {"ple", {0xa6f49d8b, 0x2776a77a, 0xf2cf5f69}},
                                           {"share_bottom", {0x4eb87764, 0x698e6ac4, 0x3b315e89}},
                                           {"wide_deep", {0x1d617b92, 0x1a34d317, 0xad09a694}},
                                           {"word2vec", {0xcbfecca1, 0x2e8448ba, 0xed5ecaa8}},
                                           {"xdeepfm", {0x8643b225, 0x1529893a, 0x22b755e6}}};

struct StockReader {
  std::string_view name;
  uint32_t hash;
};
constexpr StockReader kStockReaders[] = {{"aitm_reader", 0x9ad10d02},
                                         {"alimama_reader", 0x2a63abab},
                                         {"amazon_reader", 0x711b955f},
                                         {"avazu_reader", 0x2563a05c},
                                         {"benchmark_reader", 0x9b2955c2},
                                         {"benchmark_reader", 0xcc310c3e},
                                         {"bq_reader_infer", 0x5c30c93b},
                                         {"bq_reader_infer", 0xd5cae504},
                                         {"bq_reader_train", 0x15eb3a9e},
                                         {"bq_reader_train", 0xed563729},
                                         {"census_reader", 0x97faa1ef},
                                         {"criteo_lr_reader", 0x8253242b},
                                         {"criteo_reader", 0x1369aa5e},
                                         {"criteo_reader", 0x27079130},
                                         {"criteo_reader", 0xb56dbf19},
                                         {"criteo_reader", 0xdc866d22},
                                         {"criteo_reader", 0xfa95cda5},
                                         {"dien_reader", 0x3615630f},
                                         {"dinReader", 0x646facf7},
                                         {"escm_reader", 0xd02fb41c},
                                         {"esmm_reader", 0xd02fb41c},
                                         {"mind_infer_reader", 0x495f46e4},
                                         {"mind_reader", 0x6f11024a},
                                         {"movielens_reader", 0x81855606},
                                         {"queuedataset_reader", 0xe19ca36e},
                                         {"reader", 0x1128288e},
                                         {"reader", 0xd14c325c},
                                         {"word2vec_infer_reader", 0xacffcd40},
                                         {"word2vec_reader", 0x74fc937b}};

// Without blank lines, lines of comment and what ends each line.
uint32_t code_hash(const Path& file) {
  std::string code;
  for (const std::string& line : split(without_byte_order_mark(read_file(file)), '\n')) {
    if (trimmed(line).empty() || trimmed(line).starts_with('#')) continue;
    code += line.substr(0, line.find_last_not_of(" \t\r") + 1) + "\n";
  }
  return hash32(code);
}

template <class IsStock>
void require_stock_file(const Config& config, const std::string& module, const char* remedy, IsStock is_stock) {
  const Path file = config.file().parent_path() / (module + ".py");
  std::error_code error;
  if (config.file().empty() || !std::filesystem::is_regular_file(file, error) || is_stock(code_hash(file))) return;
  refuse(
      "{}: it differs from PaddleRec's own, and Scoria runs no Python\n{}, or go without it: -o "
      "runner.ignore_python=True.",
      file.string(), remedy);
}

void require_stock_network(const Config& config) {
  const auto* stock = std::ranges::find(kStockNetworks, config.model(), &StockNetwork::model);
  if (stock == std::end(kStockNetworks)) return;
  for (const char* module : {"net", config.is_static() ? "static_model" : "dygraph_model"}) {
    require_stock_file(config, module, "Write the model as a .cpp file for runner.model",
                       [&](uint32_t hash) { return std::ranges::count(stock->hashes, hash) > 0; });
  }
}

void require_stock_reader(const Config& config, bool trains) {
  constexpr const char* kRemedy = "Write the rows that it gives as slot text";
  const std::string name = config.reader(trains);
  if (std::ranges::count(kStockReaders, name, &StockReader::name) == 0) {
    config.reject(config.reader_key(trains),
                  "{} is none of PaddleRec's readers for these models, and Scoria runs no Python\n{}, or go without "
                  "it: -o runner.ignore_python=True.",
                  quoted_excerpt(name), kRemedy);
  }
  require_stock_file(config, name, kRemedy, [&](uint32_t hash) {
    return std::ranges::any_of(kStockReaders,
                               [&](const StockReader& own) { return own.name == name && own.hash == hash; });
  });
}

}  // namespace

void require_stock_python(const Config& config) {
  if (config.flag("runner.ignore_python")) return;
  // PaddleRec has no such key, so it chooses Scoria's model on purpose.
  if (!config.has("runner.model")) require_stock_network(config);
  for (const bool trains : {true, false}) {
    if (!config.has("runner.model") || config.has(config.reader_key(trains))) require_stock_reader(config, trains);
  }
}

}  // namespace scoria::paddlerec
