find_package(Boost REQUIRED CONFIG)
trainer_room(telemetry
  PUBLIC trainer::checkpoint trainer::http trainer::recipe nlohmann_json::nlohmann_json
  PRIVATE Boost::headers)
