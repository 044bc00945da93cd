# Hazarika et al., Table 7: the layers that are steered.
settings:
  base: {}
  A bottom: {bias: {knowledge: 5}, layers: bottom}
  A top: {bias: {knowledge: 5}, layers: top}
  A all: {bias: {knowledge: 5}, layers: all}
  B bottom: {mix: {model: pretrained, layers: bottom}}
  B top: {mix: {model: pretrained, layers: top}}
  B all: {mix: {model: pretrained, layers: all}}
  A+B bottom: {bias: {knowledge: 5}, layers: bottom, mix: {model: pretrained, layers: bottom}}
  A+B top: {bias: {knowledge: 5}, layers: top, mix: {model: pretrained, layers: top}}
  A+B all: {bias: {knowledge: 5}, layers: all, mix: {model: pretrained, layers: all}}
metrics: [ppl_r, rouge_l_k]
control: rouge_l_k
alpha: 0.001
