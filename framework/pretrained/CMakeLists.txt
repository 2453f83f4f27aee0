trainer_room(pretrained PUBLIC trainer::hub trainer::recipe trainer::runs trainer::transforms)
