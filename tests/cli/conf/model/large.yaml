recipe: deep
depth: 32
