#pragma once

// A PaddleRec config, with its overrides.

#include <map>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "engine/graph/graph.h"

namespace scoria::paddlerec {

class Config {
 public:
  // With no file, it is the demo's. Refuses a value of the wrong kind.
  Config(const Path& file, const std::vector<std::string>& overrides);

  const Path& file() const { return file_; }
  // The stock model's name, or the path of a user's file.
  const std::string& model() const { return model_; }
  // Without a file's folder.
  std::string model_name() const { return Path(model_).filename(); }
  bool is_stock() const { return !model_.ends_with(".cpp"); }
  bool is_demo() const { return is_demo_; }

  bool has(const std::string& key) const { return values_.contains(key); }
  // By the user, and not by the demo or by another key.
  bool is_given(const std::string& key) const { return has(key) && values_.at(key).from != Value::From::implied; }
  std::string text(const std::string& key) const;
  int64_t integer(const std::string& key) const;
  double number(const std::string& key) const;
  bool flag(const std::string& key) const;
  // From the config's folder, or for an override from the current one too.
  Path input_path(const std::string& key) const;
  // From the current folder, unless the config keeps its models beside it.
  Path model_path(const std::string& key) const;

  // Whether it is written for PaddleRec's static-graph or parameter-server trainer.
  bool is_static() const;
  // The key that names the reader of training or of other rows, and that reader's module.
  std::string reader_key(bool trains) const;
  std::string reader(bool trains) const;

  // Without their prefix.
  std::map<std::string, std::string> hypers() const;
  // Model::inert_keys. Where the folder names the model, the file's values are dropped.
  void take_as_inert(const std::string& keys);
  // Once the model has declared its own: refuses their wrong values, and warns of keys that nothing reads.
  void check_keys(const std::vector<HyperInfo>& declared, const std::string& algorithm, bool warns) const;

  template <class... Args>
  [[noreturn]] void reject(const std::string& key, fmt::format_string<Args...> text, Args&&... args) const {
    refuse("{}: {}", place_of(key), fmt::format(text, std::forward<Args>(args)...));
  }

 private:
  struct Value {
    std::string text;
    enum class From : uint8_t { file, override, implied } from = From::file;
    int line = 0;
  };

  void apply_override(const std::string& word);
  void choose_model();
  void follow_static_trainer();
  void check_value(const std::string& key, std::string_view type, double least) const;
  // Warns, or gives a line to refuse with.
  std::string report_unread(const std::string& key, const std::vector<std::string>& known) const;
  std::string place_of(const std::string& key) const;

  Path file_;
  std::map<std::string, Value> values_;
  std::string model_;
  std::vector<std::string> inert_keys_;
  bool is_demo_ = false;
};

}  // namespace scoria::paddlerec
