trainer_test(base LIBS trainer::base nlohmann_json::nlohmann_json)
