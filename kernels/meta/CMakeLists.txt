trainer_room(meta PUBLIC trainer::api)
