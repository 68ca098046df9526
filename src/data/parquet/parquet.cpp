#include "data/parquet/parquet.h"

#include <parquet/column_reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>

#include <array>

namespace scoria::inline data {
namespace {

bool read_row_group(parquet::ByteArrayReader& reader, const ParquetRequest& request) {
  std::array<parquet::ByteArray, 256> values;
  std::array<int16_t, 256> levels{};
  while (reader.HasNext()) {
    int64_t count = 0;
    reader.ReadBatch(values.size(), levels.data(), nullptr, values.data(), &count);
    for (int64_t i = 0; i < count; ++i) {
      if (!request.on_text({reinterpret_cast<const char*>(values[i].ptr), values[i].len})) return false;
    }
  }
  request.on_row_group_end();
  return true;
}

void read(ParquetRequest& request) {
  parquet::ReaderProperties properties;
  properties.set_page_checksum_verification(true);
  properties.enable_buffered_stream();  // A row group may be larger than memory.
  properties.set_buffer_size(1 << 20);
  const auto file = parquet::ParquetFileReader::OpenFile(request.file, /*memory_map=*/false, properties);
  const parquet::SchemaDescriptor& schema = *file->metadata()->schema();
  for (int i = 0; i < schema.num_columns(); ++i) request.columns.push_back(schema.Column(i)->path()->ToDotString());
  const int index = schema.ColumnIndex(request.column);
  request.has_column = index >= 0;
  if (!request.has_column) return;
  if (schema.Column(index)->physical_type() != parquet::Type::BYTE_ARRAY ||
      schema.Column(index)->max_repetition_level() > 0) {
    request.error = "the column '" + request.column + "' does not hold one text a row";
    return;
  }
  for (int group = 0; group < file->metadata()->num_row_groups(); ++group) {
    const auto reader = file->RowGroup(group)->Column(index);
    if (!read_row_group(static_cast<parquet::ByteArrayReader&>(*reader), request)) return;
  }
}

}  // namespace

void scoria_read_parquet(ParquetRequest& request) {
  try {
    read(request);
  } catch (const parquet::ParquetException& error) {
    const std::string cause = error.what();
    request.error = "not a whole Parquet file: " + cause.substr(0, cause.find('\n'));
  }
}

}  // namespace scoria::inline data
