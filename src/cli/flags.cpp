#include "cli/flags.h"

#include <CLI/CLI.hpp>
#include <span>

#include "base/console.h"
#include "base/outputs.h"
#include "base/text.h"
#include "cli/version.h"
#include "data/text_reader.h"

namespace scoria::cli {
namespace {

constexpr std::string_view kExampleLabel = "Example: ";

void add_to_footer(CLI::App& app, const std::string& line) {
  app.footer(app.get_footer() + (app.get_footer().empty() ? "" : "\n") + line);
}

}  // namespace

template <class T>
void Flags::option(const std::string& name, T& value, const std::string& help) {
  app_->add_option(name, value, help);
}

template void Flags::option(const std::string&, std::string&, const std::string&);
template void Flags::option(const std::string&, int64_t&, const std::string&);
template void Flags::option(const std::string&, double&, const std::string&);
template void Flags::option(const std::string&, std::optional<std::string>&, const std::string&);
template void Flags::option(const std::string&, std::optional<int64_t>&, const std::string&);
template void Flags::option(const std::string&, std::optional<double>&, const std::string&);
template void Flags::option(const std::string&, std::vector<std::string>&, const std::string&);

void Flags::repeated(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app_->add_option(name, values, help)->allow_extra_args(false);
}

void Flags::required(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->required();
}

void Flags::choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
                   const std::string& help) {
  app_->add_option(name, value, help)->check(CLI::IsMember(choices));
}

void Flags::duration(const std::string& name, std::optional<double>& seconds, const std::string& help) {
  const auto read = [name, &seconds](const std::string& text) {
    seconds = parse_duration(text);
    if (!seconds) refuse("{} {}: expected a positive number of seconds, or a time such as 30m or 4h", name, text);
  };
  app_->add_option_function<std::string>(name, read, help)->type_name("TIME");
}

void Flags::rest(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  // CLI11 would take an argument in square brackets for a list, so these bypass its options.
  app_->prefix_command();
  footer(name + ": " + help);
  app_->final_callback([app = app_, &values] {
    values = app->remaining();
    if (!values.empty() && values[0] == "--") values.erase(values.begin());
    if (!values.empty() && values[0].starts_with('-')) throw CLI::ExtrasError(app->get_name(), {values[0]});
  });
}

void Flags::flag(const std::string& name, bool& value, const std::string& help) { app_->add_flag(name, value, help); }

void Flags::overwrite() {
  app_->add_flag_callback("--overwrite", allow_overwriting, "Replace files that it would otherwise refuse to");
}

void Flags::encoding() {
  app_->add_option_function<std::string>(
          "--encoding", choose_encoding,
          "Of text and tables with no byte-order mark, such as windows-1252 (default: UTF-8)")
      ->type_name("NAME");
}

void Flags::footer(const std::string& text) { add_to_footer(*app_, text); }
void Flags::example(const std::string& arguments) { footer(fmt::format("{}scoria {}", kExampleLabel, arguments)); }

namespace {

void add_commands(CLI::App& app, const std::vector<CommandEntry>& commands) {
  app.require_subcommand(1);
  std::vector<std::string> examples;
  for (const CommandEntry& entry : commands) {
    CLI::App* subcommand = app.add_subcommand(entry.name, entry.summary);
    if (entry.summary.empty()) subcommand->group("");
    Flags flags(*subcommand);
    entry.command ? entry.command->declare(flags) : add_commands(*subcommand, entry.verbs);
    const std::vector<std::string> lines = split(subcommand->get_footer(), '\n');
    const auto first =
        std::ranges::find_if(lines, [](const std::string& line) { return line.starts_with(kExampleLabel); });
    if (first != lines.end()) examples.push_back(*first);
  }
  // Only now, or the commands would inherit them.
  for (const std::string& example : examples) add_to_footer(app, example);
}

// Of an option that has a list of them, which CLI11 gives as in "TEXT:{auto,cpu}".
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t start = type.find('{');
  return start == std::string::npos ? std::vector<std::string>()
                                    : split(type.substr(start + 1, type.size() - start - 2), ',');
}

// The one that the first words name, if any. `path` gets those words.
CliCommand* command_named(std::span<char*> words, const std::vector<CommandEntry>& commands, std::string& path) {
  const std::string first = words.empty() ? "" : words[0];
  if (first.empty() || first[0] == '-') return nullptr;
  const auto chosen = std::ranges::find(commands, first, &CommandEntry::name);
  if (chosen == commands.end()) {
    std::vector<std::string> names;
    std::ranges::transform(commands, std::back_inserter(names), &CommandEntry::name);
    const std::string near = closest_match(first, names);
    refuse("unknown command '{}{}'; {}", path, first,
           near.empty() ? fmt::format("see scoria {}--help", path) : fmt::format("did you mean '{}{}'?", path, near));
  }
  path += first + " ";
  return chosen->command ? chosen->command.get() : command_named(words.subspan(1), chosen->verbs, path);
}

}  // namespace

std::vector<std::string> completions(const std::vector<std::string>& words, const std::vector<CommandEntry>& commands) {
  CLI::App root;
  root.add_flag("--version");
  add_commands(root, commands);
  const CLI::App* app = &root;
  const CLI::Option* open_option = nullptr;
  const std::string last = words.empty() ? "" : words.back();
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    open_option = words[i].starts_with('-') ? app->get_option_no_throw(words[i]) : nullptr;
    if (const CLI::App* inner = app->get_subcommand_no_throw(words[i]); inner != nullptr) app = inner;
  }
  std::vector<std::string> found;
  if (open_option != nullptr && open_option->get_items_expected_max() > 0 && !last.starts_with('-')) {
    found = choices_of(*open_option);
  } else {
    for (const CLI::App* inner : app->get_subcommands({})) {
      if (!inner->get_group().empty()) found.push_back(inner->get_name());
    }
    for (const CLI::Option* option : app->get_options()) {
      if (option->get_positional()) std::ranges::copy(choices_of(*option), std::back_inserter(found));
      if (!last.starts_with('-')) continue;
      for (const std::string& name : option->get_snames()) found.push_back("-" + name);
      for (const std::string& name : option->get_lnames()) found.push_back("--" + name);
    }
  }
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(last); });
  return found;
}

ExitStatus dispatch(int argc, char** argv, const std::vector<CommandEntry>& commands) {
  CLI::App app("Scoria trains models, with no Python stack.", "scoria");
  app.set_version_flag("--version", version_text, "Show the version, and the tools and libraries that are found");
  // It would break an example across lines.
  app.get_formatter()->enable_footer_formatting(false);
  add_commands(app, commands);
  std::string path;
  CliCommand* chosen = command_named({argv + 1, argv + argc}, commands, path);
  std::vector<std::string> words(argv + 1, argv + argc);
  if (chosen != nullptr) chosen->take_words(words);
  std::ranges::reverse(words);  // As CLI11 wants them.
  try {
    app.parse(words);
  } catch (const CLI::CallForVersion& request) {
    print_result(request.what());
    return ExitStatus::passed;
  } catch (const CLI::Success&) {
    print_result(app.help());
    return ExitStatus::passed;
  } catch (const CLI::ParseError& error) {
    refuse("{}; see scoria {}--help", error.what(), path);
  }
  if (chosen == nullptr) refuse("the command must come first; see scoria --help");
  return chosen->run();
}

}  // namespace scoria::cli
