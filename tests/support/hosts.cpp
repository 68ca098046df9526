#include "support/hosts.h"

#include "base/text.h"
#include "fleet/ranks.h"

namespace scoria {
namespace {

// Runs on the first host. A sleeping process holds the second open.
constexpr const char* kTwoHosts = R"sh(
set -e
PATH=$PATH:/usr/sbin:/sbin
unshare --net --uts sleep 100000 &
export SECOND_HOST=$!
trap 'kill $SECOND_HOST' EXIT
while [ "$(readlink /proc/$SECOND_HOST/ns/uts)" = "$(readlink /proc/$$/ns/uts)" ]; do sleep 0.01; done
ip link add cable type veth peer name cable netns $SECOND_HOST
set_up='hostname node$0 && ip address add 192.0.2.$(($0 + 1))/24 dev cable && ip link set cable up && ip link set lo up'
sh -c "$set_up" 0
nsenter --target $SECOND_HOST --net --uts sh -c "$set_up" 1
until ip link show cable | grep -q 'state UP'; do sleep 0.01; done
"$@"
)sh";

// In place of ssh: it gets options, a host, and a line for that host's shell.
constexpr const char* kAgent = R"sh(#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
exec nsenter --target "$SECOND_HOST" --net --uts sh -c "$*"
)sh";

std::vector<std::string> on_first_host() { return {"unshare", "--net", "--uts", "sh", "-c", kTwoHosts, "sh"}; }

}  // namespace

std::string obstacle_to_hosts() {
  if (!find_mpirun()) return "there is no mpirun";
  Command command{on_first_host()};
  command.arguments.emplace_back("true");
  try {
    const ProcessResult result = run_process(command, 30);
    return result.succeeded() ? "" : "cannot join two network namespaces: " + last_line(result.errors);
  } catch (const BadCommand& error) {
    return error.what();
  }
}

ProcessResult run_on_two_hosts(Command command, int ranks_each, double timeout_seconds) {
  const TemporaryDirectory folder;
  write_file(folder / "agent", kAgent);
  std::filesystem::permissions(folder / "agent", std::filesystem::perms::owner_all);
  std::vector<std::string> arguments = on_first_host();
  arguments.insert(arguments.end(),
                   {find_mpirun().value(), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host",
                    fmt::format("node0:{0},node1:{0}", ranks_each), "-n", std::to_string(2 * ranks_each)});
  command.arguments.insert(command.arguments.begin(), arguments.begin(), arguments.end());
  command.environment.insert({{"PRTE_MCA_plm_ssh_agent", folder / "agent"},
                              {"PRTE_MCA_prte_tmpdir_base", folder.path()},
                              // The names are known to no name server.
                              {"PRTE_MCA_prte_do_not_resolve", "1"},
                              {"OMPI_MCA_pml", "ob1"},
                              {"OMPI_MCA_btl", "self,sm,tcp"},
                              {"OMPI_MCA_btl_tcp_if_include", "cable"},
                              {"OMPI_MCA_btl_sm_backing_directory", folder.path()}});
  return run_process(command, timeout_seconds);
}

}  // namespace scoria
