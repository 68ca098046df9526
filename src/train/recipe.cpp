#include "train/recipe.h"

#include <unistd.h>

#include <cstdio>
#include <set>

#include "base/console.h"
#include "base/environment.h"
#include "base/hash.h"
#include "base/module.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "engine/compiler/toolchain.h"
#include "engine/graph/verify.h"
#include "fleet/sandbox.h"
#include "train/compile_errors.h"
#include "train/make_rule.h"

namespace scoria::inline train {
namespace {

constexpr double kCompileSeconds = 300, kRecordSeconds = 120;

std::string full_path(const Path& file) { return std::filesystem::absolute(file).lexically_normal(); }

bool lies_in(const Path& folder, const Path& file) {
  const Path whole = std::filesystem::weakly_canonical(folder);
  return std::ranges::mismatch(whole, std::filesystem::weakly_canonical(file)).in1 == whole.end();
}

bool is_library_header(const Path& file) {
  std::vector<std::string> folders = split(environment_variable("CPLUS_INCLUDE_PATH").value_or(""), ':');
  folders.insert(folders.end(), {share_directory(), toolchain_directory(), "/usr/include"});
  return std::ranges::any_of(folders,
                             [&](const std::string& folder) { return !folder.empty() && lies_in(folder, file); });
}

Cause cause_of(const ProcessResult& child, const Path& work) {
  return child.timed_out ? Cause::timeout : is_disk_full(work) ? Cause::storage : Cause::other;
}

Path public_headers() { return share_directory() / "include/scoria"; }

// Hidden visibility binds the recipe to its own functions, whatever else has their names. Assembly could take in any
// file, unlisted, by .incbin; the one line of it in <iostream> is there only for __ELF__.
Command recipe_build_command(const Path& source, const Path& result, std::vector<std::string> flags) {
  flags.insert(flags.end(), {"-O0", "-fvisibility=hidden", "-fno-gnu-inline-asm", "-U__ELF__", "-fno-caret-diagnostics",
                             "-fno-crash-diagnostics", "-ferror-limit=50", "-Werror=return-type", "-isystem",
                             public_headers().parent_path()});
  Command command = module_build_command(source, result, flags);
  command.unset = private_variables();
  return command;
}

// Parsing the standard library's headers would be most of the time that a recipe takes to compile.
Path precompiled_header(const Path& work) {
  const Path source = public_headers() / "functions.h";
  std::string key = fmt::format("{} {}", compiler_path().string(), source.string());
  for (const Path& header : std::set<Path>(std::filesystem::directory_iterator(public_headers()), {}))
    key += read_file(header);
  Path cached = scoria_home() / "headers" / (digest(key) + ".pch");
  std::error_code error;
  if (std::filesystem::exists(cached, error)) return cached;
  std::filesystem::create_directories(cached.parent_path(), error);
  const Command command =
      recipe_build_command(source, work / "header.pch",
                           {"-c", "-xc++-header", "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"});
  if (run_process(command, kCompileSeconds).succeeded()) std::filesystem::rename(work / "header.pch", cached, error);
  return cached;
}

struct RecordingRequest {
  std::string task, file;
  RecordingOptions options;
  std::optional<std::string> sizes;
};

std::string answer_to(const RecordingRequest& request, const Path& module, std::span<const TaskRecorder> tasks) {
  const TaskRecorder& task =
      *std::ranges::find(tasks, request.task, [](const TaskRecorder& one) { return one.kind->task; });
  ModelRecorder recorder(request.file, request.options);
  const auto entry = reinterpret_cast<const void* (*)()>(Module(module).find(("scoria_model_" + request.task).c_str()));
  if (entry == nullptr)
    refuse("{}: the {} lacks its last line, {}", request.file, task.kind->noun, task.kind->last_line);
  const std::string facts = request.sizes ? task.record(recorder, entry(), *request.sizes) : "";
  return to_bytes(std::pair(serialize(recorder.finish()), facts));
}

// An answer begins with one of these.
constexpr char kAnswered = '+', kRefused = '-';

}  // namespace

BuiltRecipe::BuiltRecipe(const ModelKind& kind, const std::string& name, double most_seconds)
    : kind_(kind), work_(scoria_home() / "work"), name_(name), most_seconds_(most_seconds) {
  const bool is_stock = std::ranges::count(stock_models(kind), name) > 0;
  const Path file = is_stock ? stock_source(kind, name) : Path(name);
  source_ = {full_path(file), {{full_path(file), read_text(file)}}};
  if (is_stock) {
    name_ = file.filename();
    module_ = stock_module(kind, name);
    return;
  }
  if (file.extension() == ".toml") refuse("{}: this command takes a recipe (.cpp), not a job file", file.string());
  // The compiler reads only UTF-8, so it gets a copy that goes by the original's name.
  const Path copy = work_ / "recipe.cpp";
  write_file(copy, fmt::format("#line 1 {}\n{}", to_text(name_), source_.files[source_.path]), false);
  compile(copy, Path(source_.path).parent_path(), "-MMD");
  for (const std::string& header : prerequisites(read_file(work_ / "headers"))) {
    if (header != copy && std::filesystem::exists(header) && !lies_in(public_headers(), header))
      source_.files.emplace(full_path(header), read_text(header));
  }
}

std::string BuiltRecipe::text_of(const ModelKind& kind, const std::string& name) {
  return read_text(std::ranges::count(stock_models(kind), name) > 0 ? stock_source(kind, name) : Path(name));
}

BuiltRecipe::BuiltRecipe(const ModelKind& kind, RecipeSource source)
    : kind_(kind), work_(scoria_home() / "work"), source_(std::move(source)), name_(source_.path) {
  for (const std::string& stock : stock_models(kind)) {
    if (source_.files.at(source_.path) != read_text(stock_source(kind, stock))) continue;
    module_ = stock_module(kind, stock);
    return;
  }
  const auto copy_of = [&](const std::string& path) { return work_ / "files" / Path(full_path(path)).relative_path(); };
  for (const auto& [path, text] : source_.files) {
    make_directories(copy_of(path).parent_path());
    write_file(copy_of(path), text, false);
  }
  // It may be a stranger's, and must not take in this user's files by #include or #embed.
  compile(copy_of(source_.path), copy_of(source_.path).parent_path(), "-MD");
  for (const std::string& header : prerequisites(read_file(work_ / "headers"))) {
    const auto stored = source_.files.find(full_path(header));
    if (is_library_header(header) || lies_in(work_.path(), header) ||
        (stored != source_.files.end() && stored->second == read_text(header)))
      continue;
    refuse("{}: the stored recipe reads {}, which is not as it was stored", name_, full_path(header));
  }
}

void BuiltRecipe::compile(const Path& file, const Path& folder, const char* listing) {
  module_ = work_ / "recipe.so";
  // A recipe may have a `softplus` or a `gamma` of its own, and must not depend on which names a release has added. The
  // last attempt needs nothing of the cache, and its errors are the ones to show.
  const std::vector<std::vector<std::string>> attempts{
      {"-include-pch", precompiled_header(work_.path())}, {"-DSCORIA_FEWER_NAMES"}, {}};
  ProcessResult result;
  for (std::vector<std::string> flags : attempts) {
    flags.insert(flags.end(), {"-iquote", folder, listing, "-MT", "recipe", "-MF", work_ / "headers"});
    result = run_process(recipe_build_command(file, module_, flags), std::min(kCompileSeconds, most_seconds_));
    if (result.succeeded()) return;
    if (result.timed_out) break;
  }
  if (result.exit_code < 0)
    throw Error(ExitStatus::failed, fmt::format("{}: the compiler {}", name_, result.ending()),
                cause_of(result, work_.path()));
  throw Error(ExitStatus::bad_input, explain_compile_errors(result.errors, public_headers()),
              cause_of(result, work_.path()));
}

std::pair<std::string, std::string> BuiltRecipe::ask(const RecordingOptions& options,
                                                     const std::optional<std::string>& sizes) const {
  write_file(work_ / "answer", "", false);
  write_file(work_ / "request", to_bytes(RecordingRequest{kind_.task, name_, options, sizes}), false);
  const ProcessResult result =
      run_process({.arguments = {program_path().parent_path() / "scoria", "record", module_, work_.path()},
                   .unset = private_variables()},
                  std::min(kRecordSeconds, most_seconds_));
  // What the recipe prints must not mix with the results.
  if (std::string printed = result.output + result.errors; !printed.empty())
    print_message(printed.erase(printed.find_last_not_of('\n') + 1));
  const std::string answer = read_file(work_ / "answer");
  if (answer.starts_with(kRefused)) refuse("{}", answer.substr(1));
  if (!result.succeeded() || !answer.starts_with(kAnswered))
    throw Error(ExitStatus::bad_input,
                fmt::format("{}: the recipe {} while it was being recorded", name_, result.ending()),
                cause_of(result, work_.path()));
  return from_bytes<std::pair<std::string, std::string>>(std::string_view(answer).substr(1), "the recorded program");
}

void record_for_parent(const Path& module, const Path& folder, std::span<const TaskRecorder> tasks) {
  const auto request = from_bytes<RecordingRequest>(read_file(folder / "request"));
  const Descriptor file = open_to_append(folder / "answer");
  std::string answered;
  try {
    enter_sandbox(file.get());
    answered = kAnswered + answer_to(request, module, tasks);
  } catch (const std::exception& error) {
    answered = fmt::format("{}{}", kRefused, error.what());
  }
  const bool is_written = ::write(file.get(), answered.data(), answered.size()) == std::ssize(answered);
  if (!is_written) note("cannot write the recorded program into {}", folder.string());
  (void)std::fflush(nullptr);
  ::_exit(is_written ? 0 : 1);
}

}  // namespace scoria::inline train
