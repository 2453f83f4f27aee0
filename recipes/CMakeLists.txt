trainer_room(recipes PUBLIC trainer::engine PRIVATE nlohmann_json::nlohmann_json)
