trainer_test(report LIBS trainer::engine nlohmann_json::nlohmann_json)
