recipe: sandwich
width: 64
layers: 2
heads: 4
