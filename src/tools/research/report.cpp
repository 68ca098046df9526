#include <unistd.h>

#include "base/console.h"
#include "base/interrupts.h"
#include "tools/research/commands.h"
#include "tools/research/page.h"
#include "tools/research/referee.h"
#include "tools/research/summary.h"

namespace scoria::research {
namespace {

// Gives whether another process is at work there.
bool open_to_read(Workspace& workspace) {
  const bool is_writable = ::access(workspace.records().c_str(), W_OK) == 0;
  try {
    if (is_writable && workspace.try_lock(0.2)) return false;
  } catch (const Error& error) {
    // On a full disk a killed round cannot be tidied away, but the record can still be read.
    if (error.status() == ExitStatus::bad_input) throw;
    warn("{}", error.what());
    workspace.load();
    return false;
  }
  workspace.load();
  return is_writable;
}

}  // namespace

Outcome status(const std::string& folder) {
  Workspace workspace(Workspace::find(folder));
  const bool is_busy = open_to_read(workspace);
  return status_of(workspace, is_busy);
}

Outcome report(const CampaignOptions& options, bool is_final) {
  Workspace workspace(Workspace::find(options.folder));
  if (is_final) workspace.lock();
  const bool is_busy = !is_final && open_to_read(workspace);
  if (is_final && workspace.history().hidden.best.empty()) {
    catch_interrupts();
    const Laboratory laboratory(workspace, options.slots, options.data);
    Referee(laboratory, rule_named(workspace.history().protocol.rule)).score_hidden();
  }
  write_page(workspace);
  Outcome outcome = status_of(workspace, is_busy);
  if (workspace.history().hidden.best.empty())
    outcome.text +=
        "\nWhen the campaign is over, scoria research report --final scores the best on the hidden split.\n";
  return outcome;
}

}  // namespace scoria::research
