trainer_room(api)
