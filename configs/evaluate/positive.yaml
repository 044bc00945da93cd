# Kew & Sennrich's comparison for positive sentiment, for any model.
settings:
  plain: {}
  ctxaug: configs/knobs/positive_kew2023.yaml
control: positive_rate
