#include "tools/research/inspection.h"

#include <algorithm>
#include <regex>

#include "base/environment.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "tasks/text/audit.h"
#include "tasks/text/sizing.h"
#include "tools/research/ranking.h"
#include "tools/research/source.h"

namespace scoria::research {
namespace {

// Compiling takes a second, and recording less.
constexpr double kMostSeconds = 30;
// They would change nothing, but whoever declares one believes that it does.
constexpr std::array kProtocolNames{"time_budget", "steps",      "seq_len", "max_seq_len",
                                    "eval_tokens", "vocab_size", "seed"};

// The line of source that a message begins by naming.
std::string line_named_in(const std::string& message, const Path& source) {
  static const std::regex kPlace(R"(([^:/\s]+):(\d{1,7}):)");
  std::smatch place;
  if (!std::regex_search(message, place, kPlace, std::regex_constants::match_continuous)) return "";
  if (!std::filesystem::is_regular_file(source / place.str(1))) return "";
  const std::vector<std::string> lines = split(read_text(source / place.str(1)), '\n');
  const size_t number = std::stoul(place.str(2));
  return number >= 1 && number <= lines.size() ? fmt::format("{} | {}\n", number, lines[number - 1].substr(0, 300))
                                               : "";
}

[[noreturn]] void crash(const char* kind, const std::string& whole_message, const Path& source) {
  const std::string message = without_folder(whole_message, source);
  const size_t end = std::min(message.find('\n'), message.size());
  const std::string more = end < message.size() ? message.substr(end + 1) + "\n" : "";
  throw Crash(kind, message.substr(0, end), line_named_in(message, source) + more);
}

Program record(const ModelKind& task, const Path& source, double most_seconds,
               const std::function<Program(const BuiltRecipe&)>& of) {
  // Their faults are the machine's.
  compiler_path();
  const TemporaryDirectory room(scoria_home() / "work");
  const char* kind = "compile-error";
  try {
    const BuiltRecipe recipe(task, source / kRecipeFile, most_seconds);
    kind = "error";
    return of(recipe);
  } catch (const Error& error) {
    const bool timed_out = error.cause() == Cause::timeout;
    if ((error.status() != ExitStatus::bad_input && !timed_out) || error.cause() == Cause::storage) throw;
    crash(timed_out ? "timeout" : kind,
          fmt::format("{}{}", error.what(), timed_out ? "; is there an endless loop?" : ""), source);
  }
}

Program record_language_model(const BuiltRecipe& recipe, const Protocol& protocol) {
  // At the sizes that its runs will have.
  text::RunRequest request{.precision = protocol.precision == "auto" ? "bf16" : protocol.precision,
                           .seq_len = protocol.seq_len};
  if (protocol.batch_size > 0) request.batch_size = protocol.batch_size;
  if (protocol.total_batch_size > 0) request.total_batch_size = protocol.total_batch_size;
  Target target;
  if (!protocol.is_on_cpu()) target.gpu.emplace();
  text::RunSettings settings = text::choose_settings(request, target);
  settings.vocab = protocol.vocab;
  settings.recipe = recipe.source();
  text::adopt_step_size(recipe, settings, request);
  // The recipe's own step size stays in its hyperparameters, so this is not set.
  settings.hypers.clear();
  return text::record(recipe, settings);
}

std::string digest_of(Program program) {
  // The trainer reads these, so the graph does not show them.
  std::string values;
  for (const HyperInfo& hyper : program.hypers) {
    if (hyper.name == text::kBatchHyper) values += hyper.value;
    if (hyper.name.starts_with("optimizer.") || hyper.name == "table_init_std")
      values += fmt::format(" {} {}", hyper.name, hyper.value);
  }
  program.hypers.clear();
  program.files.clear();
  for (Function& function : program.functions) {
    for (Node& node : function.nodes) node.origin.file = node.origin.line = 0;
  }
  return digest(serialize(program) + values).substr(0, 16);
}

}  // namespace

RecipeFacts inspect(const Path& source, const Protocol& protocol) {
  const Path protocol_file = source / kProtocolFile;
  if (const std::string changes =
          protocol.changes_in(std::filesystem::exists(protocol_file) ? read_text(protocol_file) : "");
      !changes.empty())
    throw Crash("refused", fmt::format("it changes the protocol, which is fixed: in {}, {}", kProtocolFile, changes));
  RecipeSource files;
  std::vector<HyperInfo> hypers;
  const double most_seconds = protocol.deadline > 0 ? std::min(protocol.deadline, kMostSeconds) : kMostSeconds;
  const Program program =
      record(protocol.is_ranking() ? kRowsModel : kTextModel, source, most_seconds, [&](const BuiltRecipe& recipe) {
        files = recipe.source();
        return protocol.is_ranking() ? record_ranking_model(recipe, protocol, hypers)
                                     : record_language_model(recipe, protocol);
      });
  if (const std::string fault = protocol.is_ranking() ? "" : text::find_training_in_evaluation(program); !fault.empty())
    crash("refused", fault, source);
  for (const HyperInfo& hyper : program.hypers) {
    if (std::ranges::count(kProtocolNames, lower_case(hyper.name)) > 0)
      throw Crash("refused",
                  fmt::format("it changes the protocol, which is fixed: a recipe cannot set {}", hyper.name));
  }
  RecipeFacts facts{.program = digest_of(program), .hypers = protocol.is_ranking() ? hypers : program.hypers};
  std::string family;
  for (const auto& [file, text] : files.files) {
    if (Path(file).parent_path() != source)
      throw Crash("refused",
                  fmt::format("it includes {}, which is not beside {} and cannot be committed", file, kRecipeFile));
    facts.code_size += code_size(text);
    family += without_defaults(text);
  }
  facts.family = digest(family).substr(0, 16);
  return facts;
}

std::string without_folder(std::string message, const Path& source) {
  return replace_all(std::move(message), source.string() + "/", "");
}

std::string value_of(const RecipeFacts& recipe, const std::string& hyper) {
  const auto found = std::ranges::find(recipe.hypers, hyper, &HyperInfo::name);
  return found != recipe.hypers.end() ? found->value : "";
}

}  // namespace scoria::research
