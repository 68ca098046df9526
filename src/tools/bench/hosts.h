#pragma once

// The other machines of a run, for the benches that need several.

#include <string>
#include <vector>

namespace scoria::bench {

class Hosts {
 public:
  // `named` is --hosts. Without it, they are those of the Slurm allocation that this runs in, if any.
  explicit Hosts(const std::string& named);

  int64_t count() const { return count_; }
  // What starts a program as MPI's ranks on the first so many.
  std::vector<std::string> launcher(int64_t machines, int64_t ranks_on_each) const;

 private:
  std::vector<std::string> names_;
  int64_t count_ = 1;
};

}  // namespace scoria::bench
