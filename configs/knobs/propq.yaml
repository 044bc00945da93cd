# Hazarika et al., Table 23: all three knobs for yes-no questions.
code:
  phrases: [Do you like, Do you know, Do you watch, Do you have, Have you ever, Are you a]
  encoder: pretrained
  bias: 5
  steps: 6
mix: {model: pretrained, weight: 0.5}
