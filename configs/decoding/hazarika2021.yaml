# Nucleus sampling, as in Hazarika et al., Appendix A.2. This is the default.
top_p: 0.9
temperature: 0.7
max_new_tokens: 40
