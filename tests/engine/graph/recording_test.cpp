#include <cmath>
#include <numeric>

#include "support/programs.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Values value_of(const std::function<Tensor()>& build) {
  return Interpreter(record_main([&] { output("y", build()); })).run("main")["y"];
}

std::string recording_error(const std::function<void()>& body) {
  return error_of([&] { record_main(body); });
}

TEST(Recording, OperationsGivePyTorchsValues) {
  EXPECT_THAT(value_of([] { return arange(6).view({2, 3}).t(); }), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(value_of([] { return floor_divide(arange(4) - 2, 2); }), ElementsAre(-1, -1, 0, 0));
  EXPECT_THAT(value_of([] { return remainder(arange(4) - 2, 3); }), ElementsAre(1, 2, 0, 1));
  EXPECT_THAT(value_of([] { return arange(3) / 2; }), ElementsAre(0, 0.5, 1));
  EXPECT_THAT(value_of([] { return minimum(arange(4), 2).argmax(0); }), ElementsAre(2));
  EXPECT_THAT(value_of([] { return full({}, 1.00390625).to(DType::bf16); }), ElementsAre(1));  // A tie goes to even.
  EXPECT_THAT(value_of([] { return embedding(arange(3) - 1, arange(2).view({1, 2}) + 5); }),
              ElementsAre(0, 0, 5, 6, 0, 0));
  EXPECT_THAT(value_of([] { return cross_entropy(full({3, 4}, 9.0), arange(3) - 1); }),
              ElementsAre(testing::DoubleNear(std::log(4), 1e-14)));
}

TEST(Recording, AWrongShapeNamesTheLineAndTheShapes) {
  const std::string message = recording_error([] { linear(input("x", {2, 3}), input("w", {4, 5})); });
  EXPECT_THAT(message, HasSubstr(fmt::format("recording_test.cpp:{}: matmul: [2, 3] times [5, 4]", __LINE__ - 1)));
  EXPECT_THAT(recording_error([] { arange(2) + arange(3); }),
              HasSubstr(fmt::format(":{}: add: the shapes [2] and [3]", __LINE__)));
  EXPECT_THAT(recording_error([] { arange(6).view({4, -1}); }), HasSubstr("[6] cannot become [4, -1]"));
  EXPECT_THAT(recording_error([] { arange(6).sum(1); }), HasSubstr("has no axis 1"));
  EXPECT_THAT(recording_error([] { arange(6)[6]; }), HasSubstr("index 6 is outside"));
  EXPECT_THAT(recording_error([] { arange(0); }), HasSubstr("extent below 1"));
  EXPECT_THAT(recording_error([] { exp(Tensor()); }), HasSubstr("never given a value"));
  EXPECT_THAT(recording_error([] { where(arange(2), 1, 0); }), HasSubstr("needs a boolean"));
  EXPECT_THAT(recording_error([] { assign(arange(2), arange(2)); }), HasSubstr("must come straight from"));
}

TEST(Recording, OneNameIsOneTensor) {
  EXPECT_THAT(recording_error([] {
                param(Scope() / "w", {2}, zeros);
                param(Scope() / "w", {3}, zeros);
              }),
              HasSubstr("'w' is f32[3] here, but was declared as f32[2]"));
}

TEST(Recording, AssignChangesLaterReadsOnly) {
  Interpreter interpreter(record_main([] {
    const Tensor before = state(Scope() / "count", {});
    repeat(3, [](int i) { assign(state(Scope() / "count", {}), 2 * state(Scope() / "count", {}) + i); });
    output("before", before);
  }));
  EXPECT_THAT(interpreter.run("main")["before"], ElementsAre(0));
  EXPECT_THAT(interpreter.run("main")["before"], ElementsAre(4));
  EXPECT_THAT(interpreter.state("count"), ElementsAre(36));
}

TEST(Recording, RandomNumbersHaveTheirDistributionAndDependOnSeedNameAndStep) {
  Interpreter interpreter(record_main([] {
    output("a", randn(Scope() / "a", {20000}));
    output("again", randn(Scope() / "a", {20000}));
    output("b", randn(Scope() / "b", {20000}));
  }));
  NamedValues drawn = interpreter.run("main");
  const Values& a = drawn["a"];
  const auto correlation = [&](const Values& other) {
    return std::inner_product(a.begin(), a.end(), other.begin(), 0.0) / 20000;
  };
  EXPECT_NEAR(correlation(Values(a.size(), 1)), 0, 0.03);
  EXPECT_NEAR(correlation(a), 1, 0.04);
  EXPECT_EQ(interpreter.run("main")["a"], a);
  for (const Values& other : {drawn["again"], drawn["b"], interpreter.run("main", {{"seed", {1}}})["a"],
                              interpreter.run("main", {{"step", {1}}})["a"]}) {
    EXPECT_NEAR(correlation(other), 0, 0.03);
  }
}

TEST(Recording, SettingsReplaceDefaultsAndAreChecked) {
  const auto error_for = [](const std::string& name, const std::string& value) {
    return error_of([&] {
      const Recorder recorder({.settings = {{name, value}}});
      const Hyper<int> depth{"depth", 8};
      recorder.check_settings();
      refuse("depth is {}", depth.get());
    });
  };
  EXPECT_EQ(error_for("depth", "4"), "depth is 4");
  EXPECT_THAT(error_for("dept", "4"), HasSubstr("did you mean 'depth'?"));
  EXPECT_THAT(error_for("depth", "4.5"), HasSubstr("must be a whole number"));
}

TEST(Recording, AProgramSurvivesSerialization) {
  const Program program =
      record_main([] { output("y", assign(state(Scope() / "s", {2}), 0.25 * exp(input("x", {2})))); });
  const std::string bytes = serialize(program);
  EXPECT_EQ(to_string(deserialize_program(bytes).functions.at(0)), to_string(program.functions[0]));
  EXPECT_THAT(error_of([&] { deserialize_program(bytes.substr(0, bytes.size() - 1)); }), HasSubstr("cut short"));
}

}  // namespace
}  // namespace scoria
