# Hazarika et al., Table 5: knowledge first or last. The second model is fine-tuned with
# configs/variants/knowledge_last.yaml.
paths: {knowledge_last: null}
settings:
  first, base: {}
  first, B: {mix: &half {model: pretrained, weight: 0.5}}
  first, A+B: {mix: *half, bias: &gradual {knowledge: {0: 0, 10: 5}}}
  last, base: {model: knowledge_last}
  last, B: {model: knowledge_last, mix: *half}
  last, A+B: {model: knowledge_last, mix: *half, bias: *gradual}
metrics: [ppl_r, rouge_l_k]
control: rouge_l_k
alpha: 0.001
