trainer_test(data LIBS trainer::data PkgConfig::AUDIO nlohmann_json::nlohmann_json)
