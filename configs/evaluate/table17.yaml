# Hazarika et al., Table 17: the parallel decoder, fine-tuned with configs/variants/parallel_decoder.yaml.
paths: {parallel: null}
settings:
  sequential: {}
  parallel: {model: parallel}
metrics: [ppl_r]
seeds: [0]
alpha: 0.001
