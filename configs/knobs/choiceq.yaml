# Hazarika et al., Table 23: all three knobs for or-questions.
code:
  phrases: [Or are you, Or do you, Is it just, Is there a reason, Do you think or]
  encoder: pretrained
  bias: 5
  steps: 6
mix: {model: pretrained, weight: 0.5}
