find_package(OpenSSL REQUIRED COMPONENTS Crypto)
trainer_room(hub PUBLIC trainer::data trainer::http trainer::weights
                 PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
