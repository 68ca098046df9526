#include "data/parquet_file.h"

#include <arrow/io/file.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

namespace scoria {

void write_parquet(const Path& file, const std::string& column,
                   const std::vector<std::vector<std::string>>& row_groups) {
  using parquet::schema::GroupNode;
  const auto field = parquet::schema::PrimitiveNode::Make(column, parquet::Repetition::OPTIONAL,
                                                          parquet::LogicalType::String(), parquet::Type::BYTE_ARRAY);
  const auto schema =
      std::static_pointer_cast<GroupNode>(GroupNode::Make("schema", parquet::Repetition::REQUIRED, {field}));
  const auto stream = arrow::io::FileOutputStream::Open(file).ValueOrDie();
  const auto writer = parquet::ParquetFileWriter::Open(
      stream, schema, parquet::WriterProperties::Builder().compression(parquet::Compression::ZSTD)->build());
  for (const std::vector<std::string>& rows : row_groups) {
    auto* values = static_cast<parquet::ByteArrayWriter*>(writer->AppendRowGroup()->NextColumn());
    for (const std::string& text : rows) {
      const int16_t is_present = text.empty() ? 0 : 1;
      const parquet::ByteArray value{std::string_view(text)};
      values->WriteBatch(1, &is_present, nullptr, &value);
    }
  }
  writer->Close();
}

}  // namespace scoria
