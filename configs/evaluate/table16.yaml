# Hazarika et al., Table 16: self-attention mixing, and the self-attention biasing of §7.1.1.
# ft2 to ft4 are fine-tuned like the model, with other seeds.
paths: {ft2: null, ft3: null, ft4: null}
settings:
  FT: {}
  PT:
    mix:
      - {model: pretrained, part: self_attention, weight: 1}
  FT, PT:
    mix:
      - {model: pretrained, part: self_attention, weight: 0.5}
  FT1-4:
    mix:
      - {model: ft2, part: self_attention, weight: 0.25}
      - {model: ft3, part: self_attention, weight: 0.25}
      - {model: ft4, part: self_attention, weight: 0.25}
  FT1-4, PT:
    mix:
      - {model: ft2, part: self_attention, weight: 0.2}
      - {model: ft3, part: self_attention, weight: 0.2}
      - {model: ft4, part: self_attention, weight: 0.2}
      - {model: pretrained, part: self_attention, weight: 0.2}
  linear decay: {self_bias: [true, 4]}
metrics: [ppl_r, ppl_gpt2]
costs: [ppl_gpt2]
alpha: 0.001
