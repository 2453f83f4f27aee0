trainer_room(fp8 PUBLIC trainer::nn trainer::config)
