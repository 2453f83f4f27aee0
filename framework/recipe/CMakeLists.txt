add_library(trainer_recipe INTERFACE)
add_library(trainer::recipe ALIAS trainer_recipe)
target_link_libraries(trainer_recipe INTERFACE trainer::data trainer::objectives)
