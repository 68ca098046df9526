#pragma once

#include "support/emulation.h"
#include "support/runs.h"

namespace scoria {

// Works in a copy of what the first release stored, tests/formats/1, with the workspace unpacked.
class Stored : public Runs {
 protected:
  void SetUp() override;

  // `words` are parted by spaces.
  Command scoria(const std::string& words) const;
  // Expects an exit status of 2, and gives the message.
  std::string refusal(const std::string& words) const;
  void edit(const Path& file, const std::string& from, const std::string& to) const;

  // The settings that those were made with.
  static const std::string kSizes, kRecModel;
};

}  // namespace scoria
