#pragma once

// Programs print their variables, and CI publishes what they print. This puts stars over such values.

#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline reporting {

class Secrets {
 public:
  using Variables = std::map<std::string, std::string>;

  // The password of any URL, and each of `given` and of this process's variables that is named like a credential.
  static Secrets credentials(const Variables& given = {});
  // Those, and all other values of `given`.
  static Secrets all_of(const Variables& given);

  // Adds what follows a flag that is named like a credential, as in --hf-token X or --password=X.
  Secrets& with_flags(const std::vector<std::string>& arguments);

  // It keeps its length.
  std::string masked(std::string text) const;
  // In place, so that it works on a full disk. A file that cannot be opened is left.
  void mask_file(const Path& file) const;

 private:
  void add(const std::string& value);
  void add_if_credential(const std::string& name, const std::string& value);

  std::vector<std::string> values_;
  std::vector<std::string> short_passwords_;  // Found only as whole words.
};

}  // namespace scoria::inline reporting
