# The model of Table 18 in Hazarika et al. Add files from configs/variants for its other rows.
model:
  class_path: seqknobs.lightning_modules.FineTuner
  init_args:
    pretrained: facebook/bart-large
    learning_rate: 6.25e-5
data:
  class_path: seqknobs.datamodules.dialogue.DialogueData
  init_args:
    batch_size: 20
trainer:
  max_epochs: 10
  precision: auto
patience: 1
