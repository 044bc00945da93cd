# Kew & Sennrich's study at its own scale. Give BookCorpus as --corpus.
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
  bart_base: {pretrained: facebook/bart-base}
  t5_small:
    pretrained: google-t5/t5-small
    decoding: &t5 {num_beams: 4, early_stopping: true, compound_temperature: true}
  t5_small_lm: {pretrained: google/t5-small-lm-adapt, decoding: *t5}
seeds: [0, 1, 2]
pretrain:
  steps: 250000
  held_out: 100
finetune:
  epochs: 10
  probe_decoding: &bart {<<: *t5, no_repeat_ngram_size: 3, force_eos: true}
evaluate:
  decoding: *bart
  metrics: [unique_rate, length, ppl, dist_1, self_bleu, bleu_r, rouge_1_r, meteor_r]
