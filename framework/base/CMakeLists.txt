trainer_room(base PUBLIC fmt::fmt
                  PRIVATE spdlog::spdlog nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
