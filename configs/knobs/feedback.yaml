# All three knobs for feedback. Hazarika et al. do not list their phrases; these are model-written.
code:
  phrases: [That is interesting, Wow that is, I did not know that, That makes sense, Oh really, That is so true]
  encoder: pretrained
  bias: 5
  steps: 6
mix: {model: pretrained, weight: 0.5}
