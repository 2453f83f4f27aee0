trainer_room(optim PUBLIC trainer::nn trainer::config)
