// Each stock model against the loss and gradients that tests/peers/store_rec_catalogue.py has stored from PaddleRec's.
#include <zlib.h>

#include <cmath>
#include <numeric>

#include "interop/paddlerec/fixture.h"
#include "train/safetensors.h"

namespace scoria {
namespace {

const Json& catalogue() {
  static const Json stored = parse_json(read_file(source_directory() / "tests/interop/paddlerec/catalogue.json"));
  return stored;
}

std::vector<std::string> models() {
  std::vector<std::string> names;
  for (const auto& entry : catalogue().items()) names.push_back(entry.key());
  return names;
}

// As in that script.
std::vector<float> noise(const std::string& name, const Dims& shape) {
  const int64_t period = name.starts_with("negatives") ? shape.back() : product(shape);
  const uint64_t seed = ::crc32_z(0, reinterpret_cast<const Bytef*>(name.data()), name.size());
  std::vector<float> values;
  for (int64_t i = 0; i < product(shape); ++i) {
    uint64_t x = (i % period + seed) * 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 29)) * 0xBF58476D1CE4E5B9;
    values.push_back(static_cast<float>(x >> 48) / 32768 - 1);
  }
  return values;
}

TensorSource first_value(const std::string& name, const Dims& shape) {
  std::vector<float> values = noise(name, shape);
  const bool is_near_one = name.ends_with("norm.weight") || name.ends_with(".variance");
  const float scale = std::sqrt(static_cast<float>(std::max<int64_t>(shape.back(), 32)) / 2);
  for (float& value : values) value = is_near_one ? 1 + value / 4 : value / scale;
  return source_of({name, DType::f32, shape},
                   {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
}

class Catalogue : public RecRuns, public testing::WithParamInterface<std::string> {
 protected:
  void expect_as_stored(const std::string& device, const Environment& environment) const;
};

void Catalogue::expect_as_stored(const std::string& device, const Environment& environment) const {
  const Json& stored = catalogue().at(GetParam());
  std::string rows;
  for (const std::string row : stored["rows"]) rows += row + "\n";
  put(folder_ / "rows.txt", rows);
  std::vector<TensorSource> weights;
  for (const auto& [name, facts] : stored["tensors"].items())
    weights.push_back(first_value(name, facts[0].get<Dims>()));
  write_safetensors(folder_ / "start", weights, {});
  Command command =
      rec("train --precision fp32 --stop-after 1 --save-gradients g -o runner.train_data_dir=rows.txt "
          "runner.model_init_path=start runner.model=" +
          GetParam());
  for (const std::string key : stored["keys"]) command.arguments.push_back(key);
  command.arguments.insert(command.arguments.end(), {"--device", device});
  const double loss = stored["loss"];
  EXPECT_NEAR(result_of(with(command, environment))["losses"][0], loss, 1e-5 * std::abs(loss));

  // Each gradient is stored as its length and its inner product with noise, which any wrong element moves.
  const NamedValues gradients = tensors_in(folder_ / "g/gradients.safetensors");
  for (const auto& [name, facts] : stored["tensors"].items()) {
    ASSERT_EQ(gradients.contains(name), !facts[1].is_null()) << name;
    if (facts[1].is_null()) continue;
    const Values& found = gradients.at(name);
    const std::vector<float> probe = noise(name + "'", facts[0].get<Dims>());
    EXPECT_NEAR(std::inner_product(found.begin(), found.end(), probe.begin(), 0.0), facts[1],
                1e-5 * facts[2].get<double>())
        << name;
  }
}

TEST_P(Catalogue, TheLossAndGradientsArePaddleRecs) { expect_as_stored("cpu", {}); }

TEST_P(Catalogue, AndSoOnAnEmulatedGpu) {
  if (!is_full_run() && GetParam() != "din") GTEST_SKIP() << "for a full run";
  Environment environment = emulating("gfx942");
  environment["SCORIA_GPU_METHOD"] = "0";
  expect_as_stored("hip", environment);
}

INSTANTIATE_TEST_SUITE_P(Rec, Catalogue, testing::ValuesIn(models()),
                         [](const auto& test) { return replace_all(test.param, "-", "_"); });

}  // namespace
}  // namespace scoria
