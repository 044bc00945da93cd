# Give this after small.yaml. It shrinks the study to about two hours of one CPU core that has bfloat16:
# two layers a side for six, half the vocabulary, short blocks, and one epoch of fine-tuning.
precision: auto
mini: {layers: 2, vocabulary: 2048}
pretrain:
  steps: 4000
  learning_rate: 3.0e-3
  warmup_steps: 1000
  block_tokens: 48
  batch_size: 20
  valid_every: 400
  valid_blocks: 128
finetune:
  epochs: 1
  probe_share: 0.01
  probe_growth: 8
evaluate:
  limit: 300
  seeds: [0, 1, 2]
  metrics: [ppl_r, unique_rate, length, dist_1, self_bleu, bleu_r, rouge_1_r]
