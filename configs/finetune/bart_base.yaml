# The base model of Hazarika et al. (Appendix A.2).
model:
  class_path: seqknobs.lightning_modules.FineTuner
  init_args:
    pretrained: facebook/bart-base
    learning_rate: 6.25e-5
data:
  class_path: seqknobs.datamodules.dialogue.DialogueData
  init_args:
    batch_size: 20
trainer:
  max_epochs: 10
  precision: auto
patience: 1
probe:
  class_path: seqknobs.callbacks.CtxAugProbe
