# Hazarika et al., Table 6: the amount of bias and of mixing.
settings:
  base: {}
  A: {bias: {knowledge: [2, 5, 10, 50]}}
  B: {mix: {model: pretrained, weight: [0.3, 0.5]}}
metrics: [ppl_r, rouge_l_k]
control: rouge_l_k
alpha: 0.001
