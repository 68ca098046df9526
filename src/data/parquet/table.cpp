#include <arrow/array/array_binary.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/builder_binary.h>
#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <nlohmann/json.hpp>

#include "data/parquet/parquet.h"

namespace scoria::inline data {
namespace {

using Record = nlohmann::ordered_json;

Record record_of(const arrow::Scalar& value) {
  if (!value.is_valid) return nullptr;
  if (const auto* text = dynamic_cast<const arrow::BaseBinaryScalar*>(&value)) return text->view();
  if (const auto* coded = dynamic_cast<const arrow::DictionaryScalar*>(&value))
    return record_of(**coded->GetEncodedValue());
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&value)) {
    Record items = Record::array();
    for (int64_t i = 0; i < list->value->length(); ++i) items.push_back(record_of(**list->value->GetScalar(i)));
    return items;
  }
  if (const auto* fields = dynamic_cast<const arrow::StructScalar*>(&value)) {
    Record object = Record::object();
    for (int i = 0; i < value.type->num_fields(); ++i) {
      if (fields->value[i]->is_valid) object[value.type->field(i)->name()] = record_of(*fields->value[i]);
    }
    return object;
  }
  const Record plain = Record::parse(value.ToString(), nullptr, /*allow_exceptions=*/false);
  return plain.is_discarded() ? Record(value.ToString()) : plain;
}

// A list of plain values is a column, as JSON. Deeper things are not.
bool is_left_out(const arrow::DataType& type) {
  return arrow::is_nested(type) && (!arrow::is_list(type.id()) || arrow::is_nested(*type.field(0)->type()));
}

arrow::Result<std::shared_ptr<arrow::Array>> texts_of(const arrow::Array& column) {
  arrow::compute::CastOptions options;
  options.allow_invalid_utf8 = true;
  if (!arrow::is_nested(*column.type())) return arrow::compute::Cast(column, arrow::large_utf8(), options);
  arrow::LargeStringBuilder texts;
  for (int64_t row = 0; row < column.length(); ++row) {
    ARROW_ASSIGN_OR_RAISE(const auto list, column.GetScalar(row));
    ARROW_RETURN_NOT_OK(
        texts.Append(list->is_valid ? record_of(*list).dump(-1, ' ', false, Record::error_handler_t::replace) : ""));
  }
  return texts.Finish();
}

arrow::Status read_rows(const arrow::RecordBatch& batch, const ParquetTableRequest& request) {
  std::vector<std::shared_ptr<arrow::LargeStringArray>> columns;
  for (const std::shared_ptr<arrow::Array>& column : batch.columns()) {
    if (is_left_out(*column->type())) continue;
    ARROW_ASSIGN_OR_RAISE(const auto text, texts_of(*column));
    columns.push_back(std::static_pointer_cast<arrow::LargeStringArray>(text));
  }
  std::vector<std::string_view> cells(columns.size());
  for (int64_t row = 0; row < batch.num_rows(); ++row) {
    for (size_t i = 0; i < columns.size(); ++i) cells[i] = columns[i]->IsNull(row) ? "" : columns[i]->GetView(row);
    request.on_row(cells);
  }
  return arrow::Status::OK();
}

arrow::Status read_records(arrow::RecordBatchReader& reader, const ParquetTableRequest& request) {
  for (const auto& next : reader) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, next);
    ARROW_ASSIGN_OR_RAISE(const auto rows, batch->ToStructArray());
    for (int64_t i = 0; i < rows->length(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const auto row, rows->GetScalar(i));
      if (!request.on_record(record_of(*row).dump(-1, ' ', false, Record::error_handler_t::replace)))
        return arrow::Status::OK();
    }
  }
  return arrow::Status::OK();
}

arrow::Status read(ParquetTableRequest& request) {
  parquet::ReaderProperties properties;
  properties.set_page_checksum_verification(true);
  properties.enable_buffered_stream();  // A row group may be larger than memory.
  parquet::ArrowReaderProperties batches;
  batches.set_batch_size(4096);
  batches.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.OpenFile(request.file, /*memory_map=*/false, properties));
  ARROW_ASSIGN_OR_RAISE(const auto file, builder.properties(batches)->Build());
  ARROW_ASSIGN_OR_RAISE(const auto reader, file->GetRecordBatchReader());
  if (request.on_record) return read_records(*reader, request);
  for (const std::shared_ptr<arrow::Field>& field : reader->schema()->fields()) {
    const arrow::DataType& type = *field->type();
    (is_left_out(type) ? request.left_out : request.columns).push_back(field->name());
    if (!is_left_out(type)) request.are_numbers.push_back(arrow::is_numeric(type) || arrow::is_decimal(type));
  }
  while (request.on_row) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, reader->Next());
    if (batch == nullptr) break;
    ARROW_RETURN_NOT_OK(read_rows(*batch, request));
  }
  return arrow::Status::OK();
}

}  // namespace

void scoria_read_parquet_table(ParquetTableRequest& request) {
  std::string cause;
  try {
    cause = read(request).message();
  } catch (const parquet::ParquetException& error) {
    cause = error.what();
  }
  if (!cause.empty()) request.error = "cannot be read as Parquet: " + cause.substr(0, cause.find('\n'));
}

}  // namespace scoria::inline data
