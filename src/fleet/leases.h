#pragma once

// Leases are locks on files in a folder that all of a node's users and containers share. The kernel drops a lock when
// its holder dies, so nothing is ever cleaned up.

#include <functional>

#include "fleet/slots.h"

namespace scoria::inline fleet {

// SCORIA_LOCK_DIR, or /var/tmp/scoria-locks.
Path lock_directory();

// Why a GPU is kept from jobs. Empty if it is not.
std::string quarantine_of(const std::string& key);
// Whether any process holds that GPU now.
bool is_leased(const std::string& key);
// An empty reason releases it.
void set_quarantine(const std::string& key, const std::string& reason);

// Ends on destruction, or after that with the last command that it was lent to.
class Lease {
 public:
  const SlotNumbers& slots() const { return slots_; }

 private:
  friend class Leases;
  SlotNumbers slots_;
  std::vector<Descriptor> locks_;
};

struct LeaseRequest {
  SlotNumbers among;
  int count = 1;
  std::string holder;      // Shown to others.
  bool takes_all = false;  // Of `among`, the quarantined too.
};

class Leases {
 public:
  explicit Leases(const Slots& slots);

  // Never waits. A refusal leaves this process in the queue for those slots, first come first served, for as long as it
  // keeps asking.
  std::optional<Lease> try_take(const LeaseRequest& request);
  // How long to wait before asking again.
  double patience() const;
  void leave_queue();
  // False if too many of the slots are quarantined.
  bool can_grant(const LeaseRequest& request) const;
  // Asks until it is granted. Gives nothing after an interrupt. It calls `meanwhile`, which may throw, as it waits.
  std::optional<Lease> take(const LeaseRequest& request, const std::function<void()>& meanwhile = {});

  // Confines the command to the lease, which then lasts as long as the command's tree.
  void lend(const Lease& lease, Command& command) const;
  // Empty if it is free.
  std::string holder_of(int slot) const;

 private:
  struct LockFile {
    Path path;
    Descriptor for_asking;
  };

  SlotNumbers healthy(const LeaseRequest& request) const;
  bool is_free(int slot) const;
  std::optional<Lease> lock(const SlotNumbers& numbers, const LeaseRequest& request) const;
  void stand_in_queue(const SlotNumbers& numbers);

  const Slots& slots_;
  std::vector<std::vector<LockFile>> files_;  // By slot.
  std::string identity_;
  int64_t ticket_ = 0, period_ = -1;
  SlotNumbers queued_for_;
};

}  // namespace scoria::inline fleet
