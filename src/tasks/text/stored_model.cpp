#include "tasks/text/stored_model.h"

#include <bit>

#include "train/checkpoint.h"

namespace scoria::text {

int64_t StoredModel::context_for(int64_t positions) const {
  // Beyond the shortest, it adds at most an eighth.
  const int64_t unit =
      std::max<int64_t>(32, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(positions)) / 8));
  return may_shorten ? std::min(round_up(positions, unit), settings.seq_len) : settings.seq_len;
}

Session StoredModel::load(const Program& program, const std::vector<std::string>& functions, Device& device) const {
  Session session(compile(program, device.target(), functions), device);
  load_state(*tensors, program, {}, session, is_saved);
  return session;
}

}  // namespace scoria::text
