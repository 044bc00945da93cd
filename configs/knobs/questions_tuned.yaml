# Chosen on validation data by configs/evaluate/tune_questions.yaml, for a fine-tuned BART-base. The phrases are
# model-written.
code:
  phrases: [Did you know that, Do you know, Have you heard that, Have you ever, Do you think, Did you hear that]
  bias: 10
  steps: 3
guidance: {0: 3, 3: 0}
