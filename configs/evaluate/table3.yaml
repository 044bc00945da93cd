# Hazarika et al., Table 3: informativeness. For the Rare columns, add --split test_rare.
settings:
  base: {}
  A dialog: configs/knobs/dialog.yaml
  A knowledge: configs/knobs/knowledge.yaml
  A gradual: configs/knobs/gradual_knowledge.yaml
  B: configs/knobs/mixing.yaml
  A+B:
    bias: {knowledge: {0: 0, 10: 5}}
    mix: {model: pretrained, weight: 0.5}
control: rouge_l_k
metrics: [ppl_r, bleu_k, rouge_l_k, meteor_k]
alpha: 0.001
