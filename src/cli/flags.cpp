#include "cli/flags.h"

#include <CLI/CLI.hpp>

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

void Flags::flag(const std::string& name, bool& value, const std::string& help) { app_->add_flag(name, value, help); }

ExitStatus dispatch(int argc, char** argv, const std::string& version, const std::vector<CommandEntry>& commands) {
  CLI::App app("Scoria trains models, with no Python stack.", "scoria");
  app.set_version_flag("--version", "scoria " + version);
  app.require_subcommand(1);
  std::vector<std::string> names;
  for (const CommandEntry& entry : commands) {
    CLI::App* subcommand = app.add_subcommand(entry.name, entry.summary);
    if (entry.summary.empty()) subcommand->group("");
    Flags flags(*subcommand);
    entry.command->declare(flags);
    names.push_back(entry.name);
  }
  const std::string first = argc > 1 ? argv[1] : "";
  const auto chosen = std::ranges::find(commands, first, &CommandEntry::name);
  if (chosen == commands.end() && !first.empty() && first[0] != '-') {
    const std::string near = closest_match(first, names);
    refuse("unknown command '{}'; {}", first, near.empty() ? "see scoria --help" : "did you mean '" + near + "'?");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& request) {
    print_result(fmt::format("{}\n", request.what()));
    return ExitStatus::passed;
  } catch (const CLI::Success&) {
    print_result(app.help());
    return ExitStatus::passed;
  } catch (const CLI::ParseError& error) {
    refuse("{}; see scoria {}--help", error.what(), chosen == commands.end() ? "" : first + " ");
  }
  if (chosen == commands.end()) refuse("the command must come first; see scoria --help");
  return chosen->command->run();
}

}  // namespace scoria
