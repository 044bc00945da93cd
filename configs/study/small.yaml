# The ten conditions on about 200 books and 25,000 dialogue examples, sized for about 20 minutes of one H100.
# Give --corpus and --data. Pre-training has a higher rate than the paper's, to make up for the fewer steps.
# Fine-tuning keeps the paper's, since a higher one erases the differences between the objectives.
conditions:
  no_pt: {}
  mlm_ps: {objective: mlm_ps}
  mlm: {objective: mlm}
  ps: {objective: ps}
  si_fr: {objective: si_fr}
  si_pr_ms: {objective: si_pr_ms}
  si_pr_t5: {objective: si_pr_t5}
  mix_1_3: {objective: {si_fr: 1, si_pr_t5: 3}}
  mix_1_1: {objective: {si_fr: 1, si_pr_t5: 1}}
  mix_3_1: {objective: {si_fr: 3, si_pr_t5: 1}}
seeds: [0, 1, 2]
pretrain:
  steps: 30000
  learning_rate: 1.5e-3
  warmup_steps: 2500
  valid_every: 2000
finetune:
  epochs: 8
  learning_rate: 6.25e-5
  warmup_steps: 0.1
  probe_share: 0.05
evaluate:
  limit: 1000
  metrics: [unique_rate, length, ppl, dist_1, self_bleu, bleu_r, rouge_1_r]
