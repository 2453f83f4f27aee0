find_package(CURL 7.68 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
trainer_room(hub PUBLIC trainer::data trainer::weights
                 PRIVATE nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto)
