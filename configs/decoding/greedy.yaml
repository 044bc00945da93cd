# Greedy decoding until EOS.
# It gives all the main options, so it takes nothing from the model's own decoding.
top_p: 1.0
temperature: 0.0
max_new_tokens: null
min_new_tokens: 0
num_beams: 1
early_stopping: false
length_penalty: 1.0
no_repeat_ngram_size: 0
force_eos: false
compound_temperature: false
