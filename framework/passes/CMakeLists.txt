trainer_room(passes PUBLIC trainer::nn trainer::config)
