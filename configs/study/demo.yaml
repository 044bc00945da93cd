# Every stage in a few minutes of a CPU, on the bundled sample. The models are far too small to find anything.
corpus: sample/books
data: sample
conditions:
  no_pt: {}
  mlm_ps: {objective: mlm_ps}
  mlm: {objective: mlm}
  ps: {objective: ps}
  si_fr: {objective: si_fr}
  si_pr_ms: {objective: si_pr_ms}
  si_pr_t5: {objective: si_pr_t5}
seeds: [0, 1]
side_by_side: 2
mini: {vocabulary: 1000, layers: 2}
pretrain:
  steps: 150
  learning_rate: 3.0e-3
  warmup_steps: 15
  batch_size: 8
  block_tokens: 64
  held_out: 1
  valid_every: 30
finetune:
  epochs: 4
  learning_rate: 3.0e-3
  batch_size: 12
  probe_share: 0.4
  probe_growth: 8
  probe_decoding: &short {max_new_tokens: 24}
evaluate:
  seeds: [0, 1]
  decoding: *short
  metrics: [unique_rate, length, dist_1, self_bleu, bleu_r, rouge_1_r]
