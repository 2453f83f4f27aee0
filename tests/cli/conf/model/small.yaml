recipe: wide
width: 8
