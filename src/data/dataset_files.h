#pragma once

// Which files of a dataset's folder belong to which split. docs/data.md gives the rules.

#include "data/documents.h"

namespace scoria::inline data {

struct DatasetFiles {
  std::vector<Path> training, validation, test;
};

// A file is its own training split. `configuration` is taken if the folder has one of that name.
DatasetFiles dataset_files(const Path& path, const ReadOptions& options, const std::string& configuration = "");

// Each gives that split, or the only split that there is, and refuses if there is neither.
std::vector<Path> training_files(const Path& path, const DatasetFiles& files);
std::vector<Path> validation_files(const Path& path, const DatasetFiles& files);

// By where the files lie, however they are named.
std::vector<Path> without_files(std::vector<Path> files, const std::vector<Path>& unwanted);

}  // namespace scoria::inline data
