scoria_library(jinja scoria_base nlohmann_json::nlohmann_json)
