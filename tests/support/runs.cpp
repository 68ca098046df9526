#include "support/runs.h"

#include <cstring>

namespace scoria {
namespace {

std::string stock_recipe() { return read_file(source_directory() / "recipes/gpt.cpp"); }

}  // namespace

Arguments tiny_gpt(Arguments more) {
  more.insert(more.begin(), {"--set", "depth=2", "aspect_ratio=32", "head_dim=32"});
  return more;
}

void Runs::prepare(const std::string& name, const std::string& text, const std::string& vocab_size) {
  write_file(folder_ / "text.txt", text, false);
  result_of(scoria_command({"prepare", folder_ / "text.txt", "--out", folder_ / name, "--vocab-size", vocab_size,
                            "--document-bytes", "200"}));
}

Command Runs::train_command(const std::string& run, const Arguments& arguments) const {
  const std::map<std::string, std::string> usual{{"--data", folder_ / "data"}, {"--seq-len", "32"},
                                                 {"--batch-size", "4"},        {"--eval-tokens", "1024"},
                                                 {"--precision", "fp32"},      {"--out", folder_ / run}};
  Arguments all{"train"};
  all.insert(all.end(), arguments.begin(), arguments.end());
  for (const auto& [flag, value] : usual) {
    if (std::ranges::find(arguments, flag) == arguments.end()) all.insert(all.end(), {flag, value});
  }
  return scoria_command(all);
}

ProcessResult Runs::try_train(const std::string& run, const Arguments& arguments) const {
  return run_process(train_command(run, arguments), 300);
}

Json Runs::train(const std::string& run, const Arguments& arguments) const {
  return result_of(train_command(run, arguments));
}

Json Runs::result_of(Command command) {
  command.arguments.emplace_back("--json");
  const ProcessResult result = run_process(command, 300);
  if (!result.succeeded()) fail("scoria {} {}: {}", command.arguments[1], result.ending(), result.errors);
  return Json::parse(result.output);
}

Path Runs::edited_recipe(const std::string& from, const std::string& to) const {
  EXPECT_THAT(stock_recipe(), testing::HasSubstr(from));
  write_file(folder_ / "my recipe.cpp", replace_all(stock_recipe(), from, to), false);
  return folder_ / "my recipe.cpp";
}

int Runs::line_in_recipe(const std::string& text) {
  return 1 + static_cast<int>(std::ranges::count(stock_recipe().substr(0, stock_recipe().find(text)), '\n'));
}

std::vector<Json> events_in(const Path& run, const std::string& kind) {
  std::vector<Json> found;
  if (!std::filesystem::exists(run / "events.jsonl")) return found;
  std::istringstream lines(read_file(run / "events.jsonl"));
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    if (const Json event = Json::parse(line); event["event"] == kind) found.push_back(event);
  }
  return found;
}

bool is_plotted(const Path& folder, float value) {
  const std::string file = read_file(*std::filesystem::directory_iterator(folder));
  return file.find(std::string_view(reinterpret_cast<const char*>(&value), sizeof value)) != std::string::npos;
}

NamedValues tensors_in(const Path& file) {
  const std::string bytes = read_file(file);
  uint64_t size = 0;
  std::memcpy(&size, bytes.data(), sizeof(size));
  Json header = Json::parse(bytes.substr(sizeof(size), size));
  header.erase("__metadata__");
  NamedValues tensors;
  for (const auto& [name, entry] : header.items()) {
    const char* data = &bytes[sizeof(size) + size + entry["data_offsets"][0].get<size_t>()];
    const DType dtype = entry["dtype"] == "BF16" ? DType::bf16 : entry["dtype"] == "I32" ? DType::i32 : DType::f32;
    for (int64_t i = 0; i < product(entry["shape"].get<Dims>()); ++i) {
      tensors[name].push_back(load_element(dtype, data, i));
    }
  }
  return tensors;
}

}  // namespace scoria
