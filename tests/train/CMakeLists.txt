scoria_tests(train nlohmann_json::nlohmann_json)
