# Hazarika et al., Table 23: all three knobs for wh-questions.
code:
  phrases: [How are you, How much do you, How can you, What do you, What kind of, What did you think, Why is that, Why do you]
  encoder: pretrained
  bias: 5
  steps: 6
mix: {model: pretrained, weight: 0.5}
