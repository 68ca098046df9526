scoria_library(doctor scoria_train)
set_source_files_properties(doctor.cpp PROPERTIES COMPILE_DEFINITIONS SCORIA_VERSION="${PROJECT_VERSION}")
