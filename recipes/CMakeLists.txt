trainer_room(recipes PUBLIC trainer::engine)
