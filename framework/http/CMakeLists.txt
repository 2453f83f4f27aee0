find_package(CURL 7.68 REQUIRED)
trainer_room(http PUBLIC trainer::config PRIVATE CURL::libcurl)
