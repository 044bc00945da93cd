# Kew & Sennrich's CtxAug for positive sentiment.
code:
  phrases: ["That's awesome", "That's cool", Oh that is great, "It's great to", "It's wonderful to"]
  bias: 5
