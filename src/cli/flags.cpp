#include "cli/flags.h"

#include <CLI/CLI.hpp>
#include <span>

#include "base/console.h"
#include "base/text.h"

namespace scoria {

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
  app_->prefix_command()->footer(name + ": " + help);
  app_->final_callback([app = app_, &values] {
    values = app->remaining();
    if (!values.empty() && values[0] == "--") values.erase(values.begin());
    if (!values.empty() && values[0].starts_with('-')) throw CLI::ExtrasError(app->get_name(), {values[0]});
  });
}

void Flags::flag(const std::string& name, bool& value, const std::string& help) { app_->add_flag(name, value, help); }
void Flags::footer(const std::string& text) { app_->footer(text); }

namespace {

void add_commands(CLI::App& app, const std::vector<CommandEntry>& commands) {
  app.require_subcommand(1);
  for (const CommandEntry& entry : commands) {
    CLI::App* subcommand = app.add_subcommand(entry.name, entry.summary);
    if (entry.summary.empty()) subcommand->group("");
    Flags flags(*subcommand);
    entry.command ? entry.command->declare(flags) : add_commands(*subcommand, entry.verbs);
  }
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

ExitStatus dispatch(int argc, char** argv, const std::string& version, const std::vector<CommandEntry>& commands) {
  CLI::App app("Scoria trains models, with no Python stack.", "scoria");
  app.set_version_flag("--version", "scoria " + version);
  add_commands(app, commands);
  std::string path;
  CliCommand* chosen = command_named({argv + 1, argv + argc}, commands, path);
  std::vector<std::string> words(argv + 1, argv + argc);
  if (chosen != nullptr) chosen->take_words(words);
  std::ranges::reverse(words);  // As CLI11 wants them.
  try {
    app.parse(words);
  } catch (const CLI::CallForVersion& request) {
    print_result(fmt::format("{}\n", request.what()));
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

}  // namespace scoria
