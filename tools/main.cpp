#include "framework/cli/cli.h"
#include "recipes/recipes.h"

int main(int argc, char** argv) {
  return trainer::cli::run(argc, argv, trainer::recipes::shipped());
}
