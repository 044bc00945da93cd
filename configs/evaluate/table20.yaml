# Hazarika et al., Table 20: informativeness on the rare test set, with every metric.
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
metrics: [ppl_r, f1_r, bleu_r, rouge_l_r, meteor_r, bertscore, f1_k, bleu_k, rouge_l_k, meteor_k]
split: test_rare
alpha: 0.001
