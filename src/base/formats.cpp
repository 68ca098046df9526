#include "base/formats.h"

#include "base/error.h"

namespace scoria::inline base {

void StoredFormat::check(const Path& place, int64_t found) const {
  if (found > number) {
    refuse("{}: the {} has format {}, from a newer Scoria; this one reads up to {}, so upgrade it", place.string(),
           noun, found, number);
  }
}

void StoredFormat::check(const Path& place, const Json& record) const {
  check(place, static_cast<int64_t>(record.at("format").get_ref<const Json::number_unsigned_t&>()));
}

Json StoredFormat::read(const Path& file) const {
  Json record = parse_json(read_file(file));
  check(file, record);
  return record;
}

std::string StoredFormat::stamped(const Json& record) const {
  Json stored{{"format", number}};
  stored.update(record);
  return to_text(stored) + "\n";
}

}  // namespace scoria::inline base
