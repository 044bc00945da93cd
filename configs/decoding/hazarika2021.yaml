# Nucleus sampling, as in Hazarika et al., Appendix A.2. This is the default for dialogue.
# It gives all the main options, so it takes nothing from the model's own decoding.
top_p: 0.9
temperature: 0.7
max_new_tokens: 40
min_new_tokens: 0
num_beams: 1
early_stopping: false
length_penalty: 1.0
no_repeat_ngram_size: 0
force_eos: false
compound_temperature: false
