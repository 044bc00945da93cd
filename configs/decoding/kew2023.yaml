# Kew & Sennrich's beam sampling for BART, whose config adds the last two lines.
top_p: 0.9
temperature: 0.7
max_new_tokens: 40
num_beams: 4
early_stopping: true
compound_temperature: true
no_repeat_ngram_size: 3
force_eos: true
