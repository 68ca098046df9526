// The cache has each file once, in blobs/ under its hash, and links to it from snapshots/COMMIT. refs/main names that.
#include "interop/huggingface/hub.h"

#include <regex>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "data/download.h"
#include "data/text_reader.h"
#include "data/tokenizer_files.h"
#include "interop/huggingface/model_files.h"

namespace scoria::huggingface {
namespace {

namespace fs = std::filesystem;

Path hub_cache() {
  if (const auto own = environment_variable("HF_HUB_CACHE")) return *own;
  if (const auto home = environment_variable("HF_HOME")) return Path(*home) / "hub";
  const Path caches =
      environment_variable("XDG_CACHE_HOME").value_or(environment_variable("HOME").value_or(".") + "/.cache");
  return caches / "huggingface/hub";
}

// The server's words become paths.
std::string checked_hash(const Json& given) {
  static const std::regex kHash("[0-9a-f]{40,64}");
  if (!given.is_string() || given.get<std::string>().size() > 64 || !std::regex_match(given.get<std::string>(), kHash))
    fail("the hub's answer has {} in place of a hash", last_line(to_text(given)));
  return given;
}

bool is_wanted(const std::string& name) {
  constexpr std::array kNames{
      "config.json", "generation_config.json", "tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"};
  return name.find('/') == std::string::npos &&
         (is_weights_file(name) ||
          std::ranges::count(kNames, name) + std::ranges::count(kTokenizerCompanions, name) > 0);
}

// Another tool may have fetched only some of the files.
bool is_whole(const Path& snapshot, Fetching what) {
  if (!is_model_folder(snapshot) || tokenizer_file_in(snapshot).empty()) return false;
  if (what == Fetching::tokenizer) return true;
  const Path index = snapshot / "model.safetensors.index.json";
  if (!fs::exists(index)) return fs::exists(snapshot / "model.safetensors");
  return std::ranges::all_of(read_json(index).value("weight_map", SortedJson()), [&](const SortedJson& file) {
    return file.is_string() && fs::exists(snapshot / file.get<std::string>());
  });
}

Path fetch_model(const std::string& id, const Path& home, Fetching what) {
  const bool wants_weights = what == Fetching::model;
  const std::string endpoint = hub_endpoint();
  const TemporaryDirectory work;
  const auto ask = [&](const std::string& path) {
    const Path file = work / "answer";
    fs::remove(file);
    download_file(fmt::format("{}/api/models/{}/{}", endpoint, id, path), file, -1,
                  "Check the name, or name a folder. A gated model needs HF_TOKEN, and HF_ENDPOINT names a mirror.");
    return parse_json(read_file(file));
  };
  const std::string commit = checked_hash(ask("revision/main").at("sha"));
  Json files = Json::array();
  for (const Json& entry : ask("tree/main")) {
    if (is_wanted(entry.at("path")) && (wants_weights || !is_weights_file(entry["path"]))) files.push_back(entry);
  }
  if (wants_weights &&
      std::ranges::none_of(files, [](const Json& entry) { return Path(entry["path"]).extension() == ".safetensors"; }))
    refuse("{}: the hub has no weights in safetensors for it", id);
  // The smallest first, so that a model of another kind is refused before its weights come.
  std::sort(files.begin(), files.end(), [](const Json& a, const Json& b) { return a.at("size") < b.at("size"); });
  const Path snapshot = home / "snapshots" / commit;
  for (const Path& folder : {snapshot, home / "blobs", home / "refs"}) make_directories(folder);
  const FileLock lock(home / ".scoria.lock");
  for (const Json& entry : files) {
    const std::string name = entry["path"];
    const Path blob = Path("blobs") / checked_hash(entry.value("lfs", entry).at("oid"));
    if (!fs::exists(home / blob)) {
      if (is_weights_file(name)) note("downloading {} of {}: {}", name, id, format_bytes(entry["size"]));
      download_file(fmt::format("{}/{}/resolve/{}/{}", endpoint, id, commit, name), home / blob, entry["size"],
                    "Run it again to resume. A gated model needs HF_TOKEN.");
    }
    if (!fs::exists(fs::symlink_status(snapshot / name))) fs::create_symlink("../.." / blob, snapshot / name);
    if (name == "config.json" && wants_weights) architecture_in(snapshot / name);
  }
  write_file(home / "refs/main", commit);
  return snapshot;
}

}  // namespace

Path model_place(const std::string& name, Fetching what) {
  static const std::regex kId(R"(\w[\w.-]{0,95}/\w[\w.-]{0,95})");
  std::error_code error;
  // Under a folder that is here, it is more likely a slip of the hand.
  if (name.size() > 200 || !std::regex_match(name, kId) || fs::exists(*Path(name).begin(), error)) return name;
  const Path home = hub_cache() / ("models--" + replace_all(name, "/", "--"));
  if (fs::exists(home / "refs/main", error)) {
    Path snapshot = home / "snapshots" / trimmed(read_file(home / "refs/main"));
    if (is_whole(snapshot, what)) return snapshot;
  }
  if (const std::string offline = lower_case(environment_variable("HF_HUB_OFFLINE").value_or("0"));
      offline != "0" && offline != "false")
    refuse("{}: it is neither a folder nor whole in Hugging Face's cache, and HF_HUB_OFFLINE is set", name);
  try {
    return fetch_model(name, home, what);
  } catch (const Json::exception& fault) {
    fail("{}: the hub's answer cannot be read: {}", name, cause_of(fault));
  }
}

std::string name_of_model(const Path& folder) {
  const Path plain = folder.has_filename() ? folder : folder.parent_path();
  const std::string home = plain.parent_path().parent_path().filename();
  constexpr std::string_view kStart = "models--";
  const bool is_cached = plain.parent_path().filename() == "snapshots" && home.starts_with(kStart);
  return is_cached ? replace_all(home.substr(kStart.size()), "--", "/") : plain.string();
}

}  // namespace scoria::huggingface
