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
constexpr StockNetwork kStockNetworks[] = {
    {"dnn", {0xf01cc905, 0x45f2d7ae, 0x3bb9dab1}},    {"wide_deep", {0x1d617b92, 0x1a34d317, 0xad09a694}},
    {"deepfm", {0x608202ac, 0x12f22726, 0x25b0bdc1}}, {"dcn_v2", {0xe17ec630, 0x85b7860f}},
    {"dlrm", {0x3f835629, 0x69964c1d, 0x22170c13}},   {"mmoe", {0x892ca0ad, 0x86aec22c, 0xbab1d2c2}},
    {"mind", {0x34078caa, 0xd9159375, 0x66b77780}}};

struct StockReader {
  std::string_view name;
  uint32_t hash;
};
constexpr StockReader kStockReaders[] = {{"benchmark_reader", 0x9b2955c2},    {"benchmark_reader", 0xcc310c3e},
                                         {"census_reader", 0x97faa1ef},       {"criteo_reader", 0x1369aa5e},
                                         {"criteo_reader", 0xb56dbf19},       {"criteo_reader", 0xdc866d22},
                                         {"mind_infer_reader", 0x495f46e4},   {"mind_reader", 0x6f11024a},
                                         {"queuedataset_reader", 0xe19ca36e}, {"reader", 0x1128288e}};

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
