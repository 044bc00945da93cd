# Hazarika et al., §6.4.3: all three knobs for positive sentiment.
code:
  phrases: ["That's awesome", "That's cool", Oh that is great, "It's great to", "It's wonderful to"]
  encoder: pretrained
  bias: 5
  steps: 6
mix: {model: pretrained, weight: 0.5}
