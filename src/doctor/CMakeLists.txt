scoria_library(doctor scoria_train scoria_report)
set_source_files_properties(self_test_report.cpp PROPERTIES COMPILE_DEFINITIONS SCORIA_VERSION="${PROJECT_VERSION}")
